// The module `@eigenpal/automations`. It records the settings that builder.py validates.

import { isPlaceholder } from "vfs:placeholders";

// The helpers for tools, guards and evaluators are placeholders.
export * from "vfs:placeholders";

const MAX_DEPTH = 4;
const FILESYSTEM_KEYS = ["cwd", "files", "skills", "packages"];
const resourceDeclarations = new WeakMap();
const agentDeclarations = new WeakMap();

// Throw the error for a `field` that violates `rule`. builder.py reads the field from `code`.
function throwDefinitionError(field, rule) {
  throw Object.assign(new Error(rule), { name: "DefinitionError", code: field });
}

// Return a description of the type of `value`, for an error message.
function describeType(value) {
  if (isPlaceholder(value)) return "a value from a schema, tool or evaluator helper";
  if (resourceDeclarations.has(value)) return "a resource";
  if (value === null) return "null";
  return typeof value === "object" ? (value.constructor?.name ?? "Object") : typeof value;
}

// Return the entries of the plain object `value`, or throw for `field`.
function listEntries(value, field) {
  if (describeType(value) !== "Object") {
    throwDefinitionError(field, `must be an object, not ${describeType(value)}`);
  }
  return Object.entries(value);
}

// Return the defined entries of `options`, the argument of `functionName`, which takes `keys`.
function listOptions(options, functionName, keys) {
  const entries = listEntries(options, functionName).filter(([, value]) => value !== undefined);
  for (const [key] of entries) {
    if (!keys.includes(key)) {
      throwDefinitionError(key, `${functionName} takes only ${keys.join(", ")}`);
    }
  }
  return entries;
}

// Return a copy of `value`, which is at `depth` in `field`. Throw unless JSON represents it.
function copyValue(value, field, depth = 0) {
  if (value === null || ["string", "boolean"].includes(typeof value) || Number.isFinite(value)) {
    return value;
  }
  if (describeType(value) !== "Object" || depth === MAX_DEPTH) {
    throwDefinitionError(field, `must be a string or a plain object, not ${describeType(value)}`);
  }
  const copyEntry = ([key, item]) => [key, copyValue(item, `${field}.${key}`, depth + 1)];
  return Object.fromEntries(Object.entries(value).map(copyEntry));
}

// Return the declaration of each of `resources`, the value of `field`, by alias.
function copyResources(resources, field) {
  return Object.fromEntries(listEntries(resources, field).map(([alias, resource]) => {
    const declaration = resourceDeclarations.get(resource);
    if (declaration?.module === undefined) {
      const factories = field === "skills"
        ? "createSkill"
        : "createKnowledge, createRule or createTemplate";
      const rule = `must be the default export of a file named resource.ts that calls ${factories}`;
      throwDefinitionError(`${field}.${alias}`, rule);
    }
    if (declaration.kind === "skill" && field !== "skills") {
      const rule = "a skill requires a filesystem: use withFilesystem({ skills })";
      throwDefinitionError(`${field}.${alias}`, rule);
    }
    return [alias, declaration];
  }));
}

// Return the function `functionName`, which declares a resource of `kind` with the options `keys`.
function makeResourceFactory(functionName, kind, keys) {
  return (options) => {
    const entries = listOptions(options, functionName, keys);
    const copies = Object.fromEntries(entries.map(([key, value]) => [key, copyValue(value, key)]));
    const resource = Object.freeze({ kind, ...copies });
    resourceDeclarations.set(resource, { kind, options: { name: null, ...copies } });
    return resource;
  };
}

const RESOURCE_KEYS = ["name", "description"];
export const createKnowledge = makeResourceFactory("createKnowledge", "knowledge", RESOURCE_KEYS);
export const createRule = makeResourceFactory("createRule", "rule", RESOURCE_KEYS);
export const createSkill = makeResourceFactory("createSkill", "skill", RESOURCE_KEYS);
export const createTemplate =
  makeResourceFactory("createTemplate", "template", [...RESOURCE_KEYS, "file"]);

// Return an immutable agent for `declaration`. Its stack traces identify the calling modules.
function makeAgent(declaration) {
  const agent = Object.freeze({
    withFilesystem(options = {}) {
      const entries = listOptions(options, "withFilesystem", FILESYSTEM_KEYS).map(
        ([key, value]) => [key, (key === "skills" ? copyResources : copyValue)(value, key)],
      );
      const filesystem = { options: Object.fromEntries(entries), stack: new Error().stack };
      return makeAgent({ ...declaration, filesystem });
    },
    defineEvaluator: () => makeAgent(declaration),
    defineEvalPass: () => makeAgent(declaration),
  });
  agentDeclarations.set(agent, declaration);
  return agent;
}

// Return an agent with the `instructions` and `resources` of `options`. The rest is not read.
export function createAgent(options) {
  for (const [key, value] of listEntries(options, "createAgent")) {
    if (FILESYSTEM_KEYS.includes(key) && value !== undefined) {
      throwDefinitionError(key, "is an option of withFilesystem, not of createAgent");
    }
  }
  return makeAgent({
    instructions: copyValue(options.instructions ?? null, "instructions"),
    resources: copyResources(options.resources ?? {}, "resources"),
    stack: new Error().stack,
  });
}

// Record that `resource` is the default export of `module`, unless that only exports it again.
export function __registerResource(resource, module) {
  const declaration = resourceDeclarations.get(resource);
  if (declaration !== undefined) declaration.module ??= module;
}

// Return the declaration of `agent`, the default export of the entry module.
export function __getDeclaration(agent) {
  return agentDeclarations.get(agent) ??
    throwDefinitionError("default", "the default export must be an agent from createAgent");
}
