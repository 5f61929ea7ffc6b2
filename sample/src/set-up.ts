import type { INestApplication } from '@nestjs/common';
import { RmqServer } from 'nestjs-warren';

/** Shared with the tests, so that they run on the wiring that production has. */
export function setUp(app: INestApplication): void {
  app.connectMicroservice({ strategy: app.get(RmqServer) }, { inheritAppConfig: true });
}
