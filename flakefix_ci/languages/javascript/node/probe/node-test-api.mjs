import api from './node-test-api.cjs';

export * from 'node:test';
export default api;
export const { test, it, describe, suite, before, after, beforeEach, afterEach, skip, only, todo } = api;
