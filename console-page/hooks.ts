import { useCallback, useEffect, useRef, useState } from 'preact/hooks';
import type { Problem } from '../lib/console/protocol.js';
import { problemOf } from './api.js';

export interface Remote<T> {
  /** The latest answer, kept while the next is on its way or has failed. */
  readonly data?: T;
  readonly problem?: Problem;
  /** The data answers an earlier `key`. */
  readonly isStale: boolean;
  readonly reload: () => void;
}

/**
 * Loads whenever `key` changes, and not while it is undefined. `nextInMs` says when to ask again, which waits while
 * the tab is hidden.
 */
export function useRemote<T>(
  key: string | undefined,
  load: () => Promise<T>,
  nextInMs?: (data: T | undefined) => number | undefined,
): Remote<T> {
  const [answer, setAnswer] = useState<{ data?: T; problem?: Problem; key?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    if (key === undefined) return;
    const ended = new AbortController();
    let timer: number | undefined;
    const ask = async (): Promise<void> => {
      let data: T | undefined;
      let problem: Problem | undefined;
      try {
        data = await load();
      } catch (error) {
        problem = problemOf(error);
      }
      if (ended.signal.aborted) return;
      setAnswer((last) => (problem ? { ...last, problem } : { data, key }));
      const waitMs = nextInMs?.(data);
      if (waitMs !== undefined) timer = setTimeout(askWhenVisible, waitMs);
    };
    const askWhenVisible = (): void => {
      if (!document.hidden) void ask();
      else document.addEventListener('visibilitychange', askWhenVisible, { once: true, signal: ended.signal });
    };
    void ask();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [key, round]);
  const reload = useCallback(() => setRound((last) => last + 1), []);
  return { data: answer.data, problem: answer.problem, isStale: answer.key !== key, reload };
}

export interface Task {
  readonly isBusy: boolean;
  readonly problem?: Problem;
  readonly run: (work: () => Promise<unknown>) => void;
}

/** Work that the user starts, one piece at a time. */
export function useTask(): Task {
  const [state, setState] = useState<{ isBusy: boolean; problem?: Problem }>({ isBusy: false });
  const isRunning = useRef(false);
  const run: Task['run'] = (work) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    const finish = (problem?: Problem): void => {
      isRunning.current = false;
      setState({ isBusy: false, problem });
    };
    work().then(
      () => finish(),
      (error) => finish(problemOf(error)),
    );
  };
  return { ...state, run };
}

export function useTitle(title: string): void {
  useEffect(() => void (document.title = `${title} · Warren`), [title]);
}

/** Ticked rows, forgotten when `key` changes. */
export function useTicks<T>(key: string): [ReadonlySet<T>, (items: readonly T[], isTicked: boolean) => void] {
  const [state, setState] = useState({ key, ticks: new Set<T>() });
  const ticks = state.key === key ? state.ticks : new Set<T>();
  const tick = (items: readonly T[], isTicked: boolean): void => {
    const next = new Set(ticks);
    for (const item of items) next[isTicked ? 'add' : 'delete'](item);
    setState({ key, ticks: next });
  };
  return [ticks, tick];
}
