import { useEffect, useState } from 'preact/hooks';

/** All that the page shows is named in its address, after the `#`, so that it can be shared. */
export interface Route {
  readonly view: string;
  readonly broker?: string;
  readonly queue?: string;
  readonly cause?: string;
  readonly search?: string;
  readonly routingKey?: string;
  readonly age?: string;
  readonly order?: string;
  readonly page?: string;
  readonly after?: string;
  readonly message?: string;
}

export function hrefOf({ view, ...rest }: Route): string {
  const given = Object.entries(rest).filter((entry): entry is [string, string] => !!entry[1]);
  return `#/${view}${given.length ? `?${new URLSearchParams(given)}` : ''}`;
}

export function go(route: Route, { replace = false } = {}): void {
  const url = new URL(hrefOf(route), location.href);
  if (replace) location.replace(url);
  else location.assign(url);
}

export function currentRoute(): Route {
  const [, view = '', query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = (): void => setRoute(currentRoute());
    addEventListener('hashchange', update);
    update();
    return () => removeEventListener('hashchange', update);
  }, []);
  return route;
}
