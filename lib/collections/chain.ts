/** What can be in one `Chain` at a time. Only the chain writes these fields. */
export class Chained {
  previous: this | undefined = undefined;
  next: this | undefined = undefined;
}

/**
 * Items in order of arrival, any of which can leave in constant time. A `Set` does the same, but its old hash tables
 * keep removed items alive through a minor garbage collection, which then has to copy each one.
 */
export class Chain<Item extends Chained> implements Iterable<Item> {
  size = 0;
  oldest: Item | undefined = undefined;

  private newest: Item | undefined = undefined;

  add(item: Item): void {
    item.previous = this.newest;
    if (this.newest) this.newest.next = item;
    else this.oldest = item;
    this.newest = item;
    this.size++;
  }

  /** Returns whether it was there. */
  remove(item: Item): boolean {
    const { previous, next } = item;
    if (previous) previous.next = next;
    else if (this.oldest === item) this.oldest = next;
    else return false;
    if (next) next.previous = previous;
    else this.newest = previous;
    item.previous = item.next = undefined;
    this.size--;
    return true;
  }

  /** Removes and returns all. */
  takeAll(): Item[] {
    const items = [...this];
    for (const item of items) this.remove(item);
    return items;
  }

  *[Symbol.iterator](): Iterator<Item> {
    for (let item = this.oldest; item; item = item.next) yield item;
  }
}
