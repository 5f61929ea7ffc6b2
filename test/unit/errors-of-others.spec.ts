import { describe, expect, it } from '@jest/globals';
import { Ajv } from 'ajv';
import { type } from 'arktype';
import { IsInt, validateOrReject } from 'class-validator';
import * as v from 'valibot';
import { z } from 'zod';
import * as zodMini from 'zod/mini';
import { printable } from '../../lib/common/reason.js';
import { diagnose } from '../../lib/policy/classify.js';

class Order {
  @IsInt() amount: number;
}

const thrownBy = async (work) => {
  try {
    await work();
  } catch (error) {
    return error;
  }
  throw new Error('nothing was thrown');
};

it("retries a gateway's error page that was read as JSON", async () => {
  const error = await thrownBy(() => new Response('<html>502 Bad Gateway</html>').json());
  expect([error.name, diagnose(error).permanent]).toEqual(['SyntaxError', false]);
});

it.each([
  ['Zod', () => z.number().parse('x')],
  ['Zod Mini', () => zodMini.number().parse('x')],
  ['Valibot', () => v.parse(v.number(), 'x')],
  ['ArkType', () => type('number').assert('x')],
  ['Ajv', () => new Ajv().compile({ $async: true, type: 'number' })('x')],
  ['class-validator', () => validateOrReject(new Order())],
])('calls the error of %s permanent', async (_, validate) => {
  expect(diagnose(await thrownBy(validate)).permanent).toBe(true);
});

it('does not take any list or any error with issues for a failed validation', () => {
  for (const error of [[], [new Error('down')], Object.assign(new Error('down'), { issues: [] })]) {
    expect(diagnose(error).permanent).toBe(false);
  }
});

describe('masking', () => {
  it.each([
    '{"site":"https://a.example","total":12,"to":"b@c.example"}',
    '{"site":"http://api:8080","to":"b@c.example"}',
    '"{\\"site\\":\\"http://api:8080\\",\\"to\\":\\"b@c.example\\"}"',
    "{site:'https://a.example',to:'b@c.example'}",
    'https://a.example,12:30,b@c.example',
    'https://a.example:8443;b@c.example',
    'https://a.example?at=12:30&to=b@c.example',
    'http://api:3000?to=b@c.example',
    'http://[::1]:3000,b@c.example',
    'https://a.example/x:y@z',
    'ssh://git@a.example:22',
  ])('leaves %s whole', (text) => expect(printable(text)).toBe(text));

  it.each(['secret', 'p@ss#1', '1234', '12ab#c', 'a:b,c;d', `it's"x`, 'a?b=c', '%2F', 'pässword'])(
    'hides %s',
    (password) => {
      for (const shape of [
        'amqp://app:#@broker',
        'redis://:#@cache:6379/0',
        'postgres://app@server:#@db?mail=b@c.example',
        '{"url":"amqps://first.last:#@broker","to":"b@c.example"}',
        'amqp:\\/\\/app:#@broker,b@c.example',
      ]) {
        expect(printable(shape.replace('#', password))).toBe(shape.replace('#', '***'));
      }
    },
  );
});
