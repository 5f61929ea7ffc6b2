export * from '../dedupe/postgres-store.js';
