import type { BatchClaim, Claim, ClaimTerms, DedupeKey, DedupeStore } from './dedupe-store.js';

export type { BatchClaim } from './dedupe-store.js';

/**
 * Claims those of the distinct `keys` that are free. When it rejects, it holds none.
 * Separate claims share no transaction, so a store without `claimBatch` gives the handler none.
 */
export async function claimBatch(
  store: DedupeStore,
  keys: readonly DedupeKey[],
  terms: ClaimTerms,
): Promise<BatchClaim> {
  if (store.claimBatch) return store.claimBatch(keys, terms);
  const claims: Claim[] = [];
  const onEach = (act: (claim: Claim) => Promise<void>) => async (): Promise<void> => {
    await allEnded(claims.map(act));
  };
  const release = onEach((claim) => claim.release());
  try {
    const states = await allEnded(
      keys.map(async (key) => {
        const result = await store.claim(key, terms);
        if (result.state === 'claimed') claims.push(result);
        return result.state;
      }),
    );
    const [renew, complete] = [onEach((claim) => claim.renew()), onEach((claim) => claim.complete())];
    return { state: 'claimed', states, renew, complete, release };
  } catch (error) {
    await release().catch(() => {});
    throw error;
  }
}

/** Like `Promise.all`, but it rejects only once every promise has ended. */
async function allEnded<T>(promises: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
