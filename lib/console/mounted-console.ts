import type { IncomingMessage, ServerResponse } from 'node:http';
import { Logger } from '@nestjs/common';
import type { OnModuleDestroy, OnModuleInit } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { SetupError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { backendsIn } from './app-backends.js';
import type { RmqConsoleOptions } from './console-options.js';
import { ConsoleServer } from './console-server.js';
import type { RmqConsoleAccess } from './console-server.js';
import { Refusal } from './refusal.js';

/** Express extends Node's request and response; Fastify wraps them. */
export type FrameworkRequest = (IncomingMessage | { raw: IncomingMessage }) & { body?: unknown; ip?: string };
export type FrameworkResponse = ServerResponse | { raw: ServerResponse; hijack(): void };

/** The console inside a Nest app. */
export class MountedConsole implements OnModuleInit, OnModuleDestroy {
  private readonly logger = new Logger('RmqConsole');
  private server: ConsoleServer | undefined;

  constructor(
    private readonly options: RmqConsoleOptions,
    private readonly modules: ModulesContainer,
  ) {}

  onModuleInit(): void {
    const { hosts = [], allowChanges, asyncApi = { title: 'Messages', version: '0.0.0' } } = this.options;
    const backends = backendsIn(this.modules, asyncApi);
    if (!backends.length) throw new SetupError('RmqConsoleModule has nothing to show; also import RmqModule.forRoot()');
    this.server = new ConsoleServer(backends, {
      hosts,
      isReadOnly: !allowChanges,
      log: (line) => this.logger.log(line),
    });
  }

  async onModuleDestroy(): Promise<void> {
    await this.server?.close();
  }

  async handle(given: FrameworkRequest, reply: FrameworkResponse, route: string): Promise<void> {
    if ('hijack' in reply) reply.hijack();
    const response = 'hijack' in reply ? reply.raw : reply;
    const request = 'raw' in given ? given.raw : given;
    const authorize = (access: RmqConsoleAccess): Promise<string> => this.authorize(given, response, access);
    await this.server!.handle({ request, response, route, body: given.body, authorize });
  }

  private async authorize(
    request: FrameworkRequest,
    response: ServerResponse,
    access: RmqConsoleAccess,
  ): Promise<string> {
    let permission: unknown;
    try {
      permission = await this.options.authorize(request, access);
    } catch (error) {
      // The error is logged and never sent to the client. Nest's 401 and 403 exceptions are ordinary refusals.
      const status = (error as { status?: unknown } | undefined)?.status;
      if (status !== 401 && status !== 403) this.logger.error(`authorize threw, so it refused: ${reasonOf(error)}`);
    }
    if (permission === true) return request.ip ?? 'unknown';
    if (permission && typeof permission === 'string') return permission;
    if (permission)
      this.logger.error(`authorize must return a name, true or false, not a value of type ${typeof permission}`);

    const { challenge } = this.options;
    // A challenge to any other request would make the browser forget a password that is right.
    if (challenge && access.action === 'view' && access.queue === undefined && access.broker === undefined) {
      response.setHeader('www-authenticate', challenge);
      throw new Refusal(401, 'You are not signed in', 'Reload the page to sign in.');
    }
    throw new Refusal(403, 'You are not allowed to do this', `The app refused the action "${access.action}".`);
  }
}
