/** A queue whose `shift` takes constant time at any length, which an array's does not. */
export class Fifo<T> {
  private items: (T | undefined)[] = [];
  private head = 0;

  get length(): number {
    return this.items.length - this.head;
  }

  get first(): T | undefined {
    return this.items[this.head];
  }

  push(item: T): void {
    this.items.push(item);
  }

  shift(): T | undefined {
    if (this.head === this.items.length) return undefined;
    const item = this.items[this.head];
    this.items[this.head++] = undefined;
    if (this.head >= 1_024 && this.head * 2 >= this.items.length) {
      this.items = this.toArray();
      this.head = 0;
    }
    return item;
  }

  toArray(): T[] {
    return this.items.slice(this.head) as T[];
  }

  /** Replaces the contents, and returns what was there. */
  reset(items: T[] = []): T[] {
    const before = this.toArray();
    this.items = items;
    this.head = 0;
    return before;
  }
}
