export type { Attempt, Handler } from './attempt/attempt.js';
export type { Answer } from './attempt/reply.js';
