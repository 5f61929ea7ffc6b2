export { targetOf } from './failures.js';
export type { SendOptions } from './pending-publish.js';
