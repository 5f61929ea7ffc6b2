import { clearTimeout, setTimeout } from 'node:timers';

/** A condition variable. Whoever changes the state calls `notify`, which costs next to nothing while nobody waits. */
export class Condition {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    if (this.waiters.size > 0) for (const check of [...this.waiters]) check();
  }

  /** Resolves to true as soon as `isMet` holds, now or at a `notify`, and to false after `timeoutMs`. */
  until(isMet: () => boolean, timeoutMs = Infinity): Promise<boolean> {
    if (isMet()) return Promise.resolve(true);
    return new Promise((resolve) => {
      const end = (wasMet: boolean): void => {
        this.waiters.delete(check);
        clearTimeout(timer);
        resolve(wasMet);
      };
      const check = (): void => void (isMet() && end(true));
      const timer = timeoutMs === Infinity ? undefined : setTimeout(() => end(false), Math.max(0, timeoutMs));
      this.waiters.add(check);
    });
  }
}
