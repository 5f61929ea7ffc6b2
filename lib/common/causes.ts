const MAX_CAUSES = 16;

/** The error and its causes, outermost first. Bounded, since a chain can be a cycle. */
export function causesOf(error: unknown): unknown[] {
  const chain = [error];
  for (let at = 0; at < chain.length && at < MAX_CAUSES; at++) {
    const { cause, errors } = (chain[at] ?? {}) as { cause?: unknown; errors?: unknown };
    const inner = Array.isArray(errors) ? (errors as unknown[]).slice(0, MAX_CAUSES) : [];
    chain.push(...[cause, ...inner].filter((next) => next != null && !chain.includes(next)));
  }
  return chain.slice(0, MAX_CAUSES);
}
