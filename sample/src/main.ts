import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { setUp } from './set-up.js';

const app = await NestFactory.create(AppModule);
setUp(app);
app.enableShutdownHooks();
await app.startAllMicroservices();
await app.listen(process.env.PORT ?? 3000, process.env.HOST ?? '127.0.0.1');
