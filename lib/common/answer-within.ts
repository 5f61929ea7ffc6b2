/** Rejects if the server has not answered in time. The request itself goes on. */
export function answerWithin<T>(timeoutMs: number, server: string, request: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(new Error(`${server} did not answer within ${timeoutMs} ms.`));
    const timer = setTimeout(giveUp, timeoutMs).unref();
    void request.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
