import { describe, expect, it } from '@jest/globals';
import { Declarer } from '../../lib/broker/declarer.js';
import { waitFor } from '../support/wait.js';

/** A declarer on a broker that answers a check of the name `403` or `404` with that refusal. */
function declaring() {
  const channels = [];
  const openChannel = async () => {
    const check = async (name) => {
      if (!Number(name)) return { messageCount: 3, consumerCount: 1 };
      channel.isOpen = false;
      throw Object.assign(new Error('refused'), { code: Number(name) });
    };
    const channel = { isOpen: true, checkQueue: check, checkExchange: check, close: () => (channel.isOpen = false) };
    channels.push(channel);
    return channel;
  };
  return { channels, declarer: new Declarer({ connection: { openChannel } } as any) };
}

describe('Declarer', () => {
  it('takes a check that the account may not make for "cannot tell", and still reports what is missing', async () => {
    const { declarer } = declaring();
    expect(await declarer.counts('403')).toMatchObject({ messageCount: 0, isUnknown: true });
    await expect(declarer.require([{ name: '403' }], [{ name: '403', arguments: {} }])).resolves.toBeUndefined();
    await expect(declarer.require([{ name: '403' }, { name: '404' }])).rejects.toThrow(
      /Missing:\s+- the exchange '404'$/,
    );
  });

  it('uses one channel for a run of steps, and keeps none while it is idle', async () => {
    const { declarer, channels } = declaring();
    for (const name of ['a', 'b', 'c']) await declarer.counts(name);
    expect(channels).toMatchObject([{ isOpen: true }]);
    await waitFor(() => !channels[0].isOpen);
    expect(await declarer.counts('d')).toMatchObject({ messageCount: 3 });
  });
});
