import type { Reference } from './document.js';

/** One map of the document, such as its channels. Each thing gets one entry, under an id that no other has. */
export class Section<Entry> {
  private readonly entries = new Map<string, Entry | undefined>();
  private readonly ids = new Map<unknown, string>();

  constructor(private readonly path: string) {}

  /** The id of `thing`. It is taken before `describe` runs, so an entry can refer to itself. */
  add(thing: unknown, name: string, describe: (id: string) => Entry): string {
    const known = this.ids.get(thing);
    if (known !== undefined) return known;
    const base = name.replace(/[^\w.-]/g, '_') || '_';
    let id = base;
    for (let count = 2; this.entries.has(id); count++) id = `${base}_${count}`;
    this.ids.set(thing, id);
    this.entries.set(id, undefined);
    this.entries.set(id, describe(id));
    return id;
  }

  get(id: string): Entry {
    return this.entries.get(id) as Entry;
  }

  ref(...path: string[]): Reference {
    return { $ref: ['#', this.path, ...path].join('/') };
  }

  toRecord(): Record<string, Entry> {
    return Object.fromEntries(this.entries) as Record<string, Entry>;
  }
}
