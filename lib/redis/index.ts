export * from '../dedupe/redis-store.js';
