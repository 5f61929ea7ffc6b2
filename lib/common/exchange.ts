import { oneOf, record, required, text } from './schema.js';
import type { Schema } from './schema.js';

export type ExchangeType = 'topic' | 'direct' | 'fanout' | 'headers';

export interface ExchangeOptions {
  name: string;
  /** Default `'topic'`. */
  type?: ExchangeType;
  arguments?: Record<string, unknown>;
}

export const exchangeSchema: Schema<ExchangeOptions> = {
  name: required(text(1, 255)),
  type: oneOf('topic', 'direct', 'fanout', 'headers'),
  arguments: record,
};

/** Wherever options take an exchange, its name alone will do. */
export function exchangeOf<Options extends ExchangeOptions>(exchange: string | Options): Options {
  return typeof exchange === 'string' ? ({ name: exchange } as Options) : exchange;
}
