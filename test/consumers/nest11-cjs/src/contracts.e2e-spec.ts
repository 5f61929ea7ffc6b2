import { Controller, ValidationPipe } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { Transform } from 'class-transformer';
import { IsInt, IsOptional } from 'class-validator';
import { RmqClient, RmqDelivery, RmqHandler, RmqModule, RmqServer } from 'nestjs-warren';
import { defineMessage } from 'nestjs-warren/contract';
import { RmqTestKit } from 'nestjs-warren/testing';
import { firstValueFrom } from 'rxjs';

class Doubled {
  @Transform(({ value }) => value * 2) @IsOptional() @IsInt() n?: number;
}

/** A Standard Schema from a number to its digits. */
const digits = {
  '~standard': {
    version: 1 as const,
    vendor: 'own',
    types: undefined as { input: number; output: string } | undefined,
    validate: (value: unknown) =>
      typeof value === 'number' ? { value: String(value) } : { issues: [{ message: 'is no number' }] },
  },
};

const Double = defineMessage({ exchange: 'numbers', routingKey: 'double', schema: Doubled, reply: digits });

@Controller()
class Numbers {
  @RmqHandler({ queue: 'numbers', message: Double })
  double(@Ctx() _delivery: RmqDelivery, @Payload() { n = 0 }: Doubled): number {
    return n;
  }
}

let kit: RmqTestKit;
afterEach(() => kit.close());

function start(...pipes: ValidationPipe[]) {
  kit = new RmqTestKit();
  const imports = [RmqModule.forRoot({ url: 'amqp://localhost' })];
  return kit.startWorker(Test.createTestingModule({ imports, controllers: [Numbers] }), (app) =>
    app.useGlobalPipes(...pipes),
  );
}

it.each([[[]], [[new ValidationPipe({ transform: true })]]])('calls by contract, with pipes %#', async (pipes) => {
  const app = await start(...pipes);
  expect(await firstValueFrom(app.get(RmqClient).send(Double, { n: 2 }))).toBe('4');
  expect(await kit.deliver('numbers', 'double', [])).toMatchObject({ reason: expect.stringContaining('a list') });
});

it('says which converter the AsyncAPI document lacks', async () => {
  const { components } = await (await start()).get(RmqServer).asyncApi({ title: 'Numbers', version: '1' });
  expect(components.messages.double?.description).toContain('class-validator-jsonschema could not be loaded');
});
