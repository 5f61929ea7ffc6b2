// The message of every row.
import 'reflect-metadata';
import { Type } from 'class-transformer';
import { ArrayMinSize, IsArray, IsIn, IsInt, IsOptional, IsString, Length, Min, ValidateNested } from 'class-validator';

class CustomerDto {
  @IsString() @Length(1, 40) id!: string;
  @IsString() @Length(1, 100) name!: string;
  @IsString() @Length(2, 2) country!: string;
}

class LineDto {
  @IsString() @Length(1, 40) sku!: string;
  @IsInt() @Min(1) quantity!: number;
  @IsInt() @Min(0) cents!: number;
}

export class OrderDto {
  @IsInt() @Min(0) number!: number;
  @IsIn(['EUR', 'USD', 'GBP']) currency!: string;
  @ValidateNested() @Type(() => CustomerDto) customer!: CustomerDto;
  @IsArray() @ArrayMinSize(1) @ValidateNested({ each: true }) @Type(() => LineDto) lines!: LineDto[];
  @IsOptional() @IsString() note?: string;
}

export const PATTERN = 'order.created';
const CUSTOMERS = 1_000;

/** The key of order, rate limits and the outbox. There are 1,000, in rotation. */
export const keyOf = (order: OrderDto): string => order.customer.id;

export function orderOf(number: number, note?: string): OrderDto {
  return {
    number,
    currency: 'EUR',
    customer: { id: `c-${number % CUSTOMERS}`, name: 'Harbour Books', country: 'NL' },
    lines: [
      { sku: 'pen-blue', quantity: 2, cents: 150 },
      { sku: 'pad-a5', quantity: 1, cents: 425 },
      { sku: 'ink-black', quantity: 3, cents: 790 },
    ],
    note,
  };
}

/** Only a check that reaches into the lines finds what is wrong with it. */
export function invalidOrder(): OrderDto {
  const order = orderOf(Number.MAX_SAFE_INTEGER);
  return { ...order, lines: [...order.lines, { sku: 'none', quantity: 0, cents: 0 }] };
}

export function isTransformed(order: OrderDto): boolean {
  return order instanceof OrderDto && order.customer instanceof CustomerDto && order.lines[2] instanceof LineDto;
}
