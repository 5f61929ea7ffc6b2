/** With JSON's escapes, since a text column takes neither NUL nor half a surrogate pair. Ordinary text is unchanged. */
export function escapeText(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

export function unescapeText(stored: string | null): string | undefined {
  return stored?.includes('\\') ? (JSON.parse(`"${stored}"`) as string) : (stored ?? undefined);
}
