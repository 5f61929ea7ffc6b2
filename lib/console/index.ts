export type { RmqConsoleAction } from './calls.js';
export type { RmqConsoleOptions } from './console-options.js';
export type { RmqConsoleAccess } from './console-server.js';
export { RmqConsoleModule } from './rmq-console.module.js';
export type { RmqConsoleAsyncOptions } from './rmq-console.module.js';
