import { EventEmitter } from 'node:events';
import { setImmediate as settle } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { SetupError } from '../../lib/common/errors.js';
import { Caller } from '../../lib/publish/caller.js';
import { compose } from '../../lib/publish/compose.js';
import { Prerequisite } from '../../lib/publish/prerequisite.js';
import { Sender } from '../../lib/publish/sender.js';
import { cleanUp } from '../support/cleanup.js';
import { latch, range } from '../support/wait.js';

const SETTINGS = { publishTimeoutMs: 60_000, maxPendingPublishes: 10_000, maxPendingBytes: 1e8, maxBodyBytes: 1e6 };
const refusal = (code, message) => Object.assign(new Error(message), { code });

/** A link whose channels confirm, return and close only when the test says so. */
function scriptedLink(maxChannels?) {
  const channels = [];
  const written = [];
  const openChannel = async (options) => {
    const channel = {
      isOpen: true,
      unconfirmed: [],
      consume: async (_, onReply) => Object.assign(channel, { onReply }),
      publish(message, onConfirm) {
        written.push(message);
        return !!channel.unconfirmed.push({ message, onConfirm });
      },
      confirm: (accepted = true) => channel.unconfirmed.splice(0).forEach(({ onConfirm }) => onConfirm(accepted)),
      giveBack: ({ body, routingKey, ...properties }) =>
        options.onReturn({ content: body, properties, fields: { routingKey } }),
      async close(error?) {
        channel.isOpen = false;
        channel.unconfirmed = [];
        options.onClose(error);
      },
    };
    channels.push(channel);
    return channel;
  };
  const link: any = Object.assign(new EventEmitter(), {
    connection: { openChannel, maxChannels, maxHeaderBytes: 65_536 },
    whenConnected: async () => {},
  });
  const busy = () => channels.filter(({ unconfirmed }) => unconfirmed.length);
  const confirmAll = async () => {
    for (await settle(); busy().length; await settle()) busy().forEach((channel) => channel.confirm());
  };
  return { link, channels, written, busy, confirmAll, bodies: () => written.map(({ body }) => String(body)) };
}

function sending(maxChannels?, settings = {}) {
  const script = scriptedLink(maxChannels);
  const sender = new Sender(script.link, { ...SETTINGS, ...settings });
  cleanUp(() => sender.close());
  const send = (exchange, body, { key = 'k', ...options }: any = {}) =>
    sender.send(compose(exchange, key, String(body), {}), options).then(
      () => 'confirmed',
      ({ code, mayHaveArrived }) => (mayHaveArrived ? `${code}?` : code),
    );
  const warmUp = (exchange = 'x') => Promise.all([send(exchange, 'first'), script.confirmAll()]);
  return { ...script, send, warmUp };
}

describe('a lane', () => {
  it('sends a message alone until it is known to be good, and the rest together', async () => {
    const { send, busy } = sending();
    const large = 'L'.repeat(5_000);
    ['a', 'b', 'c', large, 'd'].forEach((body) => send('x', body));
    ['e', 'f'].forEach((body) => send('x', body, { key: 'new' }));
    const flights = [];
    for (await settle(); busy().length; await settle()) {
      flights.push(busy()[0].unconfirmed.map(({ message }) => String(message.body)[0]));
      busy()[0].confirm();
    }
    expect(flights.map((flight) => flight.join(''))).toEqual(['a', 'bc', 'L', 'd', 'e', 'f']);
  });

  it('stops trying keys alone where they never repeat', async () => {
    const { send, busy } = sending();
    range(1_000).forEach((n) => send('x', n, { key: `order.${n}` }));
    let flights = 0;
    for (await settle(); busy().length; await settle(), flights++) busy()[0].confirm();
    expect(flights).toBe(65);
  });

  it('tells a return, a nack and a confirm apart', async () => {
    const { send, busy, warmUp } = sending();
    await warmUp();
    const outcomes = Promise.all(range(3).map((n) => send('x', n)));
    const [channel] = busy();
    channel.giveBack(channel.unconfirmed[1].message);
    channel.unconfirmed.splice(0).forEach(({ onConfirm }, at) => onConfirm(at !== 2));
    expect(await outcomes).toEqual(['confirmed', 'unroutable', 'refused?']);
  });

  it('finds the cause of an unforeseen refusal by sending the unconfirmed one at a time', async () => {
    const { send, busy, warmUp } = sending();
    await warmUp();
    const outcomes = Promise.all(['a', 'bad', 'c'].map((body) => send('x', body)));
    for (; busy().length; await settle()) {
      const [channel] = busy();
      const hasBad = channel.unconfirmed.some(({ message }) => String(message.body) === 'bad');
      if (hasBad) channel.close(refusal(403, 'ACCESS_REFUSED'));
      else channel.confirm();
    }
    expect(await outcomes).toEqual(['confirmed', 'refused?', 'confirmed']);
  });

  it('never sends a message that was withdrawn, nor twice one that must go at most once', async () => {
    const { send, busy, bodies, warmUp, confirmAll } = sending();
    await warmUp();
    const outcomes = Promise.all([
      send('x', 'once', { atMostOnce: true }),
      send('x', 'withdrawn', { isWithdrawn: () => true }),
      send('x', 'again'),
    ]);
    busy()[0].close();
    await confirmAll();
    expect(await outcomes).toEqual(['disconnected?', 'closed', 'confirmed']);
    expect(bodies()).toEqual(['first', 'once', 'again', 'again']);
  });

  it('holds messages in order behind a prerequisite, and fails only those whose own is refused', async () => {
    const { link, send, bodies, confirmAll } = sending();
    const declared = latch();
    const good = new Prerequisite(link, () => declared.opened);
    const bad = new Prerequisite(link, () => Promise.reject(new SetupError('no access')));
    const outcomes = Promise.all([
      send('x', 1, { prerequisite: good }),
      send('x', 2, { prerequisite: bad }),
      send('x', 3),
    ]);
    await confirmAll();
    expect(bodies()).toEqual([]);
    declared.open();
    await confirmAll();
    expect(await outcomes).toEqual(['confirmed', 'refused', 'confirmed']);
    expect(bodies()).toEqual(['1', '3']);
  });

  it('sends a direct reply past whatever waits for the default exchange', async () => {
    const { send, bodies } = sending();
    ['stuck', 'behind'].forEach((body) => send('', body));
    send('', 'reply', { key: 'amq.rabbitmq.reply-to.caller' });
    await settle();
    expect(bodies()).toEqual(['stuck', 'reply']);
  });

  it('leaves the whole buffer to users, however many exempt messages are pending', async () => {
    const { send, confirmAll } = sending(undefined, { maxPendingPublishes: 1 });
    const outcomes = Promise.all([send('x', 1, { exempt: true }), send('x', 2), send('x', 3)]);
    await confirmAll();
    expect(await outcomes).toEqual(['confirmed', 'confirmed', 'overloaded']);
  });
});

describe('the channel pool', () => {
  it('gives a waiting exchange a turn while another never runs dry', async () => {
    const { send, busy, bodies, warmUp } = sending(4);
    await warmUp();
    send('x', 'busy');
    send('other', 'waiting');
    for (let turn = 0; turn < 1_000 && !bodies().includes('waiting'); turn++) {
      send('x', 'busy');
      busy()[0].unconfirmed.shift().onConfirm(true);
    }
    expect(bodies()).toContain('waiting');
  });

  it('confirms everything in order within its share of channel_max, whatever closes', async () => {
    const steps = fc.array(fc.tuple(fc.constantFrom('send', 'send', 'confirm', 'close'), fc.nat(11)), {
      size: 'large',
    });
    const property = fc.property(fc.constantFrom(4, 8, 20), steps, async (maxChannels, script) => {
      const { send, busy, channels, written, confirmAll } = sending(maxChannels);
      const outcomes = [];
      for (const [at, [step, n]] of script.entries()) {
        if (step === 'send') outcomes.push(send(`x${n}`, at));
        else busy()[n % busy().length]?.[step]();
        await Promise.resolve();
        expect(channels.filter(({ isOpen }) => isOpen).length).toBeLessThanOrEqual(maxChannels / 4);
      }
      await confirmAll();
      expect(await Promise.all(outcomes)).toEqual(outcomes.map(() => 'confirmed'));
      for (const n of range(12)) {
        const order = [...new Set(written)].filter(({ exchange }) => exchange === `x${n}`).map(({ body }) => +body);
        expect(order).toEqual(order.toSorted((a, b) => a - b));
      }
    });
    await fc.assert(property, { seed: 11, numRuns: 100 });
  });
});

describe('a request that the broker may refuse', () => {
  function calling(maxChannels?) {
    const script = scriptedLink(maxChannels);
    const caller = new Caller(script.link, SETTINGS);
    cleanUp(() => caller.close());
    const ends = {};
    const call = (exchange, correlationId) => {
      const onEnd = (error) => (ends[correlationId] = error?.code ?? 'answered');
      caller.call(compose(exchange, 'k', {}, { correlationId }), 60_000, { onReply: () => true, onEnd });
    };
    return { ...script, call, ends };
  }

  it('goes on a channel with no open calls', async () => {
    const { call, ends, channels, busy, confirmAll } = calling();
    call('x', 'open');
    await confirmAll();
    call('missing', 'bad');
    await settle();
    busy()[0].close(refusal(404, 'NOT_FOUND'));
    channels[0].onReply({ properties: { correlationId: 'open' } });
    expect(ends).toEqual({ bad: 'no-exchange', open: 'answered' });
  });

  it('shares one rather than wait, where every channel has some', async () => {
    const { call, written, channels, confirmAll } = calling(8);
    range(10).forEach((n) => call(`x${n}`, `c${n}`));
    await confirmAll();
    expect([written.length, channels.length]).toEqual([10, 2]);
  });
});
