// What is measured, and the targets for each.
import { CONSUMING } from './consuming.js';
import { DATABASE } from './database.js';
import { FEATURES } from './features.js';
import type { Row } from './row.js';
import { SENDING } from './sending.js';

export const ROWS: readonly Row[] = [...CONSUMING, ...SENDING, ...FEATURES, ...DATABASE];
