import { defineContract, postgres15, postgresDriver } from '@prisma/orm-postgres/contract-builder';
import postgres from '@prisma/orm-postgres/runtime';

/** A Prisma 8 contract with the model `Effect`. @param {string} namespace The schema that has its table. */
const effectsContract = (namespace) =>
  defineContract(
    { requiredCapabilities: [...postgres15, ...postgresDriver], namespaces: [namespace] },
    ({ field, model, type }) => ({
      models: {
        Effect: model('Effect', { namespace, fields: { id: field.column(type.String()).id() } }).sql({
          table: 'effects',
        }),
      },
    }),
  );

/** A Prisma 8 client. Its log would warn that Prisma has not signed the database. @param {string} url */
export function openPrisma8(url, namespace = 'public', max = 10) {
  const log = { info() {}, warn() {}, error: console.error };
  return postgres({ contract: effectsContract(namespace), url, log, poolOptions: { max } });
}
