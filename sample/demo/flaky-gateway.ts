import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

/** What the gateway does with one request. `garble` leaves out a member that the service takes for granted. */
export type Behaviour = 'charge' | 'decline' | 'fail' | 'garble';

const STATUS: Record<Behaviour, number> = { charge: 200, decline: 402, fail: 503, garble: 200 };

/** A payment gateway on a loopback port that misbehaves as it is told. */
export class FlakyGateway {
  private readonly scripts = new Map<string, Behaviour[]>();

  private readonly server = createServer((request, response) => {
    const orderId = String(request.headers['idempotency-key']);
    const script = this.scripts.get(orderId) ?? ['charge'];
    const behaviour = (script.length > 1 ? script.shift() : script[0]) ?? 'charge';
    response.statusCode = STATUS[behaviour];
    response.end(JSON.stringify(behaviour === 'charge' ? { charge: { id: `ch_${orderId}` } } : {}));
  });

  /** Resolves to its URL. */
  async start(): Promise<string> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/charges`;
  }

  /** One behaviour for each request about this order. The last one repeats. */
  script(orderId: string, behaviours: readonly Behaviour[]): void {
    this.scripts.set(orderId, [...behaviours]);
  }

  /** From now on it charges every order. */
  mend(): void {
    this.scripts.clear();
  }

  stop(): void {
    this.server.close();
  }
}
