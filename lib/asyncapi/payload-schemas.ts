import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import { reasonOf } from '../common/reason.js';
import { isStandardSchema } from '../contract/define-message.js';
import type { MessageSchema } from '../contract/define-message.js';
import type { JsonSchema, MessageDescription, Reference } from './document.js';
import { DtoSchemas } from './dto-schema.js';
import type { DtoConverter } from './rule-schema.js';
import { Section } from './section.js';

/** By vendor: leave out a check that JSON Schema cannot express, where the default is to throw. */
const LENIENT: Record<string, Record<string, unknown>> = {
  zod: { unrepresentable: 'any' },
  arktype: { fallback: ({ base }: { base: unknown }) => base },
};

/** Turns schemas into the document's JSON Schemas. Their converters are optional peers, loaded on first need. */
export class PayloadSchemas {
  readonly section = new Section<JsonSchema>('components/schemas');

  /** A message's payload, or a description that says why there is no JSON Schema for it. */
  async describe(schema: MessageSchema | undefined, name: string): Promise<Omit<MessageDescription, 'name'>> {
    if (!schema) return { description: 'No JSON Schema: there is no contract, DTO or schema for this payload.' };
    try {
      if (isStandardSchema(schema)) return { payload: this.hoist(schema, name, await convertStandard(schema)) };
      const peer = await import('class-validator-jsonschema').catch(missingPeer('class-validator-jsonschema'));
      return {
        payload: new DtoSchemas(peer.validationMetadataArrayToSchemas as DtoConverter, this.section).refTo(schema),
      };
    } catch (error) {
      return { description: `No JSON Schema: ${reasonOf(error)}` };
    }
  }

  /** A schema's references start at its own root. In the document they have to start at the document's. */
  private hoist(source: object, name: string, converted: JsonSchema): Reference {
    const { $schema, definitions, $defs, ...root } = converted;
    const parts = { ...(definitions as object), ...($defs as object) } as Record<string, JsonSchema>;
    const relink = (schema: JsonSchema, rootId: string): JsonSchema =>
      JSON.parse(JSON.stringify(schema), (key, value: unknown) => {
        if (key !== '$ref' || typeof value !== 'string' || !value.startsWith('#')) return value;
        const [, partName = ''] = /^#\/(?:definitions|\$defs)\/(.+)$/.exec(value) ?? [];
        const part = parts[partName.replaceAll('~1', '/').replaceAll('~0', '~')];
        if (!part) return this.section.ref(rootId).$ref + value.slice(1);
        return this.section.ref(this.section.add(part, `${rootId}.${partName}`, () => relink(part, rootId))).$ref;
      }) as JsonSchema;
    return this.section.ref(this.section.add(source, name, (id) => relink(root, id)));
  }
}

/** What a sender gives, as draft 7, which AsyncAPI's own schemas extend. */
async function convertStandard(schema: StandardSchemaV1): Promise<JsonSchema> {
  const { vendor, jsonSchema } = schema['~standard'] as StandardSchemaV1.Props & Partial<StandardJSONSchemaV1.Props>;
  if (jsonSchema) return jsonSchema.input({ target: 'draft-07', libraryOptions: LENIENT[vendor] });
  if (vendor !== 'valibot') {
    throw new Error(
      `this ${vendor} schema does not implement Standard JSON Schema; use a release or a build that does`,
    );
  }
  const peer = await import('@valibot/to-json-schema').catch(missingPeer('@valibot/to-json-schema'));
  return peer.toJsonSchema(schema as never, { typeMode: 'input', errorMode: 'ignore' }) as JsonSchema;
}

// The cause is left out: it holds local paths, and the document is made to be shared.
function missingPeer(peer: string): () => never {
  return () => {
    throw new Error(`${peer} could not be loaded; install it`);
  };
}
