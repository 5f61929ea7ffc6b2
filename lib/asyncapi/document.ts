import type { MessageContract } from '../contract/define-message.js';

export type JsonSchema = Record<string, unknown>;

export interface Reference {
  $ref: string;
}

export interface AsyncApiOptions {
  title: string;
  /** Of the app's interface. */
  version: string;
  description?: string;
  /** The contracts that the app publishes or calls. Handlers are found; what a method may send cannot be. */
  sends?: readonly MessageContract[];
}

export interface Channel {
  /** Null where it is known only at run time, or cannot be written as an address. */
  address: string | null;
  description?: string;
  messages: Record<string, Reference>;
  bindings?: { amqp: Record<string, unknown> };
  [extension: `x-${string}`]: unknown;
}

export interface Operation {
  action: 'send' | 'receive';
  channel: Reference;
  messages: Reference[];
  reply?: { address: { location: string }; channel: Reference; messages: Reference[] };
  bindings: { amqp: Record<string, unknown> };
  [extension: `x-${string}`]: unknown;
}

export interface MessageDescription {
  name: string;
  description?: string;
  payload?: JsonSchema | Reference;
}

/** An AsyncAPI 3.0 document, ready for `JSON.stringify`. */
export interface AsyncApiDocument {
  asyncapi: '3.0.0';
  info: Omit<AsyncApiOptions, 'sends'>;
  defaultContentType: string;
  channels: Record<string, Channel>;
  operations: Record<string, Operation>;
  components: { messages: Record<string, MessageDescription>; schemas: Record<string, JsonSchema> };
}
