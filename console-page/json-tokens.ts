export interface Token {
  readonly kind?: 'key' | 'string' | 'literal';
  readonly text: string;
}

const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*"?)(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;
const MAX_INDENT = 24;

/** Indents JSON without parsing it, so that large numbers, repeated keys and escapes stay as they were sent. */
export function jsonTokens(json: string): Token[] {
  const tokens: Token[] = [];
  let depth = 0;
  const newline = (): string => `\n${'  '.repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  for (const [text, string, colon] of json.matchAll(TOKEN)) {
    if (string && colon) tokens.push({ kind: 'key', text: string }, { text: ': ' });
    else if (string) tokens.push({ kind: 'string', text });
    else if (text === ',') tokens.push({ text: text + newline() });
    else if (text === '{' || text === '[') {
      depth++;
      tokens.push({ text: text + newline() });
    } else if (text === '}' || text === ']') {
      depth--;
      tokens.push({ text: newline() + text });
    } else tokens.push({ kind: 'literal', text });
  }
  return tokens;
}

export function indented(json: string): string {
  return jsonTokens(json)
    .map(({ text }) => text)
    .join('');
}
