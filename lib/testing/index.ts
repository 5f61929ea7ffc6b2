export { RMQ_DRIVER } from '../nest/tokens.js';
export type { HybridOptions } from './apps.js';
export type { KitMessage } from './kit-message.js';
export type { RmqTestKitOptions } from './kit-options.js';
export type { KitPublishOptions } from './kit-publish.js';
export { RmqTestKit } from './rmq-test-kit.js';
export type { FateOptions, QueueBinding } from './rmq-test-kit.js';
export type { Attempt, Fate } from './tracked-message.js';
