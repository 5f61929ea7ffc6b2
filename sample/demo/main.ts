// Runs the service, places orders as its customers would, and shows what becomes of them.
import { parseArgs } from 'node:util';
import { RmqConsoleModule } from 'nestjs-warren/console';
import { OrderCreated, PaymentCaptured, PaymentDue } from '../src/contracts.js';
import { billOnce, expireUnpaid, failAndReplay, leaveFailures, outliveOutage } from './steps.js';
import { Environment } from './environment.js';

const PAY_WITHIN_MS = 4_000;

const { values: options } = parseArgs({ options: { console: { type: 'boolean' } } });
const env = await Environment.create();
let isWaitingToStop = false;

async function run(): Promise<void> {
  const { proxy, database } = env;
  const broker = process.env.RABBITMQ_URL;
  console.log(
    broker ? `Running on RabbitMQ at ${new URL(broker).host}` : 'No RabbitMQ: running on the in-memory broker',
  );
  if (!database) {
    console.log('No PostgreSQL: skipping POST /orders, exactly-once billing, expiry and the outage. Set POSTGRES_URL');
  } else if (!proxy) {
    console.log('Skipping the outage, which needs RabbitMQ. Set RABBITMQ_URL');
  }
  process.env.PAY_WITHIN_MS = String(PAY_WITHIN_MS);
  const operatorConsole = RmqConsoleModule.forRoot({
    // The demo listens on loopback only. A real service checks here who is asking.
    authorize: () => 'demo',
    allowChanges: true,
    asyncApi: {
      title: 'Shop',
      version: '1.0.0',
      sends: database ? [OrderCreated, PaymentDue, PaymentCaptured] : [PaymentCaptured],
    },
  });
  await env.start(options.console ? [operatorConsole] : []);

  await failAndReplay(env);
  if (database) {
    await billOnce(env);
    await expireUnpaid(env, PAY_WITHIN_MS);
    if (proxy) await outliveOutage(env, proxy);
  }
  if (options.console) {
    await leaveFailures(env);
    console.log(`\nThe console is at ${env.url}/warren with failures to explore. Ctrl-C stops it`);
    isWaitingToStop = true;
    await interrupted;
  }
}

// The queues and the tables are deleted after Ctrl-C too.
const interrupted = new Promise<void>((resolve, reject) => {
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.on(signal, () => (isWaitingToStop ? resolve() : reject(new Error(`Stopped by ${signal}`))));
  }
});
try {
  await Promise.race([run(), interrupted]);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
} finally {
  await env.stop();
}
