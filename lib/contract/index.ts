export { defineMessage } from './define-message.js';
export type { InputOf, MessageContract, MessageSchema, OutputOf } from './define-message.js';
