export type Verdict = 'ack' | 'requeue' | 'reject';

/** What a channel has delivered and not yet had a verdict for, by delivery tag. */
export class Unsettled<Delivery> {
  private readonly byTag = new Map<number, Delivery>();

  get all(): Delivery[] {
    return [...this.byTag.values()];
  }

  /** Tags must rise. */
  add(tag: number, delivery: Delivery): void {
    this.byTag.set(tag, delivery);
  }

  /** Removes and returns what a verdict covers: nothing, where `tag` itself is not outstanding. */
  settle(tag: number, multiple: boolean): Delivery[] {
    if (!this.byTag.has(tag)) return [];
    const covered: Delivery[] = [];
    for (const each of multiple ? this.byTag.keys() : [tag]) {
      if (each > tag) break;
      covered.push(this.byTag.get(each) as Delivery);
      this.byTag.delete(each);
    }
    return covered;
  }

  clear(): Delivery[] {
    const { all } = this;
    this.byTag.clear();
    return all;
  }
}
