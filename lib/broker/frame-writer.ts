import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';

/** This much is written without waiting for the end of the tick, so that the broker can start on it. */
const GATHER_BYTES = 8 * 1024;

/**
 * Hands a connection's frames to its socket, those of one tick together. Left alone, amqplib queues each channel's
 * frames until a later turn of the event loop, and then makes a system call for each.
 */
export class FrameWriter {
  private gathered = 0;
  private readonly paused = new Set<Writable>();

  constructor(private readonly socket: Socket) {
    socket.on('drain', () => {
      const queues = [...this.paused];
      this.paused.clear();
      for (const queue of queues) queue.emit('drain');
    });
  }

  /** Takes the place of a channel's queue of frames, which must be empty. Its back-pressure becomes the socket's. */
  takeOver(queue: Writable): void {
    queue.write = (frame: Buffer): boolean => {
      const hasRoom = this.write(frame);
      if (!hasRoom) this.paused.add(queue);
      return hasRoom;
    };
  }

  private write(frame: Buffer): boolean {
    const { socket } = this;
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(this.flush);
    }
    const hasRoom = socket.write(frame);
    this.gathered += frame.length;
    if (this.gathered >= GATHER_BYTES) this.flush();
    return hasRoom;
  }

  private readonly flush = (): void => {
    this.gathered = 0;
    this.socket.uncork();
  };
}
