import { describe, expect, it } from '@jest/globals';
import { Catch, Controller, Inject, Injectable, Module, ParseIntPipe, Scope } from '@nestjs/common';
import { UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, ModulesContainer } from '@nestjs/core';
import { CONTEXT, Ctx, EventPattern, Payload, Server } from '@nestjs/microservices';
import { IsInt } from 'class-validator';
import { of } from 'rxjs';
import { PermanentError, RmqHandler, TransientError } from '../../lib/index.js';
import { RmqLifecycleModule } from '../../lib/nest/lifecycle.module.js';
import { MethodBinder } from '../../lib/nest/method-binder.js';
import { compile, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';

async function newQueue() {
  const broker = await openBroker();
  const queue = broker.name();
  return { broker, queue, send: (...payloads) => broker.publishAll('', queue, payloads) };
}

describe.each([
  ['controller', Controller, (type, providers) => [type, {}, { providers }]],
  ['provider', Injectable, (type, providers) => [[], {}, { providers: [type, ...providers] }]],
])('a handler on a %s', (_, Kind: any, layOut: any) => {
  const start = (type, ...providers) => (startWorker as any)(...layOut(type, providers));

  it('runs its guard, interceptor, pipe and filter, and keeps the class of an error', async () => {
    const { queue, send } = await newQueue();
    const steps = [];
    @Injectable()
    class Guard {
      constructor(@Inject('label') readonly label) {}
      canActivate = (context) => !!steps.push(`${this.label} ${context.getType()} ${context.getClass().name}`);
    }
    class Interceptor {
      intercept = (_context, next) => (steps.push('interceptor'), next.handle());
    }
    @Catch()
    class Filter {
      catch = (error) => (steps.push(`filter ${error.message}`), of('fine'));
    }
    @Kind()
    @UseGuards(Guard)
    class Orders {
      @RmqHandler({ queue })
      @UseInterceptors(Interceptor)
      @UseFilters(Filter)
      charge(@Payload('n', ParseIntPipe) n: number, @Ctx() { attempt }) {
        steps.push(n);
        if (attempt === 1) throw new TransientError('busy');
      }
    }
    const { events } = await start(Orders, { provide: 'label', useValue: 'guard' });
    await send({ n: '7' });
    await waitFor(() => events.handled.length);
    const run = ['guard rpc Orders', 'interceptor', 7];
    expect(steps).toEqual([...run, 'filter busy', ...run]);
    expect(events).toMatchObject({ retry: [{ handler: 'Orders.charge' }], handled: [{ attempt: 2 }] });
  });

  it('validates a DTO', async () => {
    const { queue, send } = await newQueue();
    const seen = [];
    class Order {
      @IsInt() n: number;
    }
    @Kind()
    class Orders {
      @RmqHandler({ queue })
      charge(order: Order) {
        seen.push(order);
      }
    }
    const { events } = await start(Orders);
    await send({ n: 1 }, { n: 'x' });
    await waitFor(() => events.deadLetter.length && seen.length);
    expect(seen).toStrictEqual([Object.assign(new Order(), { n: 1 })]);
  });

  it('gets a request-scoped dependency for each message', async () => {
    const { queue, send } = await newQueue();
    const seen = [];
    @Injectable({ scope: Scope.REQUEST })
    class Unit {
      constructor(@Inject(CONTEXT) readonly request) {
        if (request.data.n === 3) throw new PermanentError('from the constructor');
      }
    }
    @Kind()
    class Orders {
      constructor(readonly unit: Unit) {}
      @RmqHandler({ queue })
      charge({ n }) {
        seen.push([n, this.unit.request.data.n]);
      }
    }
    const { events } = await start(Orders, Unit);
    await send({ n: 1 }, { n: 2 }, { n: 3 });
    await waitFor(() => events.handled.length === 2 && events.deadLetter.length);
    expect(seen.sort().join(' ')).toBe('1,1 2,2');
    expect(events.retry).toEqual([]);
  });

  it.each([
    ['request-scoped', Scope.REQUEST],
    ['transient', Scope.TRANSIENT],
  ])('obeys a global guard that is %s', async (_name, scope) => {
    const { queue, send } = await newQueue();
    const seen = [];
    @Injectable()
    class Guard {
      constructor(@Inject('allowed') readonly allowed) {}
      canActivate(context) {
        return context.switchToRpc().getData().n === this.allowed;
      }
    }
    @Kind()
    class Orders {
      @RmqHandler({ queue })
      charge({ n }) {
        seen.push(n);
      }
    }
    const guard = { provide: APP_GUARD, useClass: Guard, scope };
    const { events } = await start(Orders, guard, { provide: 'allowed', useValue: 1 });
    await send({ n: 1 }, { n: 2 });
    await waitFor(() => events.handled.length && events.deadLetter.length);
    expect([seen, events.deadLetter[0].reason]).toEqual([[1], expect.stringContaining('Forbidden')]);
  });

  it.each([true, false])('gets global enhancers in a hybrid app as inheritAppConfig: %s says', async (inherit) => {
    const { queue, send } = await newQueue();
    let intercepted = false;
    @Kind()
    class Orders {
      @RmqHandler({ queue })
      charge() {}
    }
    const useValue = { intercept: (_context, next) => ((intercepted = true), next.handle()) };
    const compiled = await (compile as any)(...layOut(Orders, [{ provide: APP_INTERCEPTOR, useValue }]));
    const app = compiled.module.createNestApplication({ logger: compiled.logger });
    cleanUp(() => app.close());
    app.connectMicroservice({ strategy: compiled.server }, { inheritAppConfig: inherit });
    await app.startAllMicroservices();
    await app.init();
    await send({});
    await waitFor(() => compiled.events.handled.length);
    expect(intercepted).toBe(inherit);
  });
});

describe('ways to provide a handler', () => {
  const service = (queue, seen = [], scope = Scope.DEFAULT) => {
    @Injectable({ scope })
    class Service {
      readonly isBuilt = true;
      @RmqHandler({ queue })
      handle() {
        seen.push(this);
      }
    }
    return Service;
  };

  it.each([
    ['useClass', (type) => [{ provide: 'token', useClass: type }]],
    ['useValue', (type) => [{ provide: 'token', useValue: new type() }]],
    ['an alias', (type) => [type, { provide: 'token', useExisting: type }]],
    ['two tokens', (type) => [{ provide: 'token', useClass: type }, type]],
  ])('runs once, on the very instance, with %s', async (_, providersFor) => {
    const { queue, send } = await newQueue();
    const seen = [];
    const { events, app } = await startWorker([], {}, { providers: providersFor(service(queue, seen)) });
    await send({});
    await waitFor(() => events.handled.length);
    expect(seen).toHaveLength(1);
    expect(seen[0]).toBe(app.get('token'));
  });

  it('constructs a transient provider of a feature module', async () => {
    const { queue, send } = await newQueue();
    const seen = [];
    @Module({ providers: [service(queue, seen, Scope.TRANSIENT)] })
    class Feature {}
    await startWorker([], {}, { imports: [Feature] });
    await send({});
    await waitFor(() => seen.length);
    expect(seen[0].isBuilt).toBe(true);
  });

  it('stays a singleton beside a request-scoped global guard', async () => {
    const { queue, send } = await newQueue();
    const seen = [];
    const type = service(queue, seen);
    class Guard {
      canActivate = () => true;
    }
    @Injectable({ scope: Scope.TRANSIENT })
    class OwnGuard {
      readonly allows = true;
      canActivate() {
        return this.allows;
      }
    }
    UseGuards(OwnGuard)(type);
    const providers = [type, { provide: APP_GUARD, useClass: Guard, scope: Scope.REQUEST }];
    const { app } = await startWorker([], {}, { providers });
    await send({});
    await waitFor(() => seen.length);
    expect(seen[0]).toBe(app.get(type));
  });

  it('refuses one that a factory makes, which would never run', async () => {
    const type = service('never.declared');
    const starting = startWorker([], {}, { providers: [{ provide: 'token', useFactory: () => new type() }] });
    await expect(starting).rejects.toThrow('Service.handle: its provider comes from a factory');
  });

  it('refuses one whose guard Nest would skip', async () => {
    class Guard {
      canActivate = () => false;
    }
    const type = service('never.declared');
    UseGuards(Guard)(type);
    const compiling = compile([], {}, { providers: [{ provide: 'token', useValue: new type() }] });
    await expect(compiling).rejects.toThrow('Service.handle: Nest would skip Guard');
  });
});

describe("Nest's internals", () => {
  it('are left as they are for another transport', async () => {
    class Other extends Server {
      listen = (done) => done();
      close() {}
      on() {}
      unwrap: any;
    }
    @Controller()
    class Events {
      @EventPattern('ping')
      ping() {
        return 'pong';
      }
    }
    const { module, logger } = await compile(Events);
    const strategy = new Other();
    const app = module.createNestMicroservice({ strategy, logger });
    cleanUp(() => app.close());
    await app.listen();
    expect(await strategy.getHandlerByPattern('ping')({})).toBe('pong');
  });

  it('stop start-up where a method is missing', () => {
    expect(() => new MethodBinder({ registerPatternHandlers() {} })).toThrow(
      /This release of Nest has no metadataExplorer.explore, .*pin Nest/,
    );
  });

  it.each([{ distance: 5 }, { hooksPriority: 1 }])('stop start-up where %j would reorder hooks', async (change) => {
    const { module, server, logger } = await compile([]);
    const modules = [...module.get(ModulesContainer).values()];
    Object.assign(
      modules.find(({ metatype }) => metatype === RmqLifecycleModule),
      change,
    );
    const app = module.createNestMicroservice({ strategy: server, logger });
    cleanUp(() => app.close());
    await expect(app.listen()).rejects.toThrow('orders lifecycle hooks in a new way');
  });
});
