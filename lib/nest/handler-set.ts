import type { HandlerSettings, QueueSettings } from '../options/handler-options.js';
import type { CallHooks, MethodBinder, MethodSite } from './method-binder.js';
import { NestHandler } from './nest-handler.js';
import type { CallSettings } from './nest-handler.js';

/** A server's handlers. They can be called once Nest has attached the server, which may be before or after they come. */
export class HandlerSet {
  private readonly handlers = new Map<HandlerSettings, NestHandler>();
  private binder: MethodBinder | undefined;

  constructor(readonly shared: CallSettings) {}

  get isAttached(): boolean {
    return this.binder !== undefined;
  }

  get(settings: HandlerSettings): NestHandler | undefined {
    return this.handlers.get(settings);
  }

  attach(binder: MethodBinder): void {
    if (this.binder) return;
    for (const handler of this.handlers.values()) handler.bind(binder);
    this.binder = binder;
  }

  /** Returns the queue's handlers, in the order of precedence that Nest gives repeated patterns. */
  add(queue: QueueSettings, siteOf: (name: string) => MethodSite, body?: CallHooks['body']): NestHandler[] {
    const added = queue.handlers.map((settings) => new NestHandler(settings, this.shared, siteOf(settings.name), body));
    for (const handler of added) {
      if (this.binder) handler.bind(this.binder);
      this.handlers.set(handler.settings, handler);
    }
    const ofKind = (kind: HandlerSettings['patternKind']): NestHandler[] =>
      added.filter(({ settings }) => settings.patternKind === kind);
    const events = ofKind('event');
    for (const handler of events) {
      const sharesKey = ({ settings }: NestHandler): boolean =>
        settings.routingKeys.some((key) => handler.settings.routingKeys.includes(key));
      handler.samePattern = events.filter((other) => other !== handler && sharesKey(other));
    }
    return [...ofKind(undefined), ...ofKind('message').reverse(), ...events];
  }

  remove(queue: QueueSettings): void {
    for (const settings of queue.handlers) this.handlers.delete(settings);
  }
}
