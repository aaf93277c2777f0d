// Answers one JSON request on stdin with Grafana's own @grafana/data:
//   units:  ids, answered with how each shows 2048
//   tables: {transformations, frames}, answered with the columns that the panel is given
const { JSDOM } = require('jsdom');
const { window } = new JSDOM('', { url: 'http://localhost' });
Object.assign(globalThis, { window, document: window.document });
globalThis.navigator ??= window.navigator;

const grafana = require('@grafana/data');
const { lastValueFrom } = require('rxjs');

const transformers = [...new Set(Object.values(grafana.standardTransformers))];
grafana.standardTransformersRegistry.setInit(() =>
  transformers.map((each) => ({ id: each.id, name: each.id, transformation: () => each }))
);

// Grafana prints a unit that it does not know as a suffix, which hides a misspelling.
function show(unit) {
  const known = unit in grafana.getValueFormatterIndex() || unit.startsWith('suffix:');
  return known ? grafana.formattedValueToString(grafana.getValueFormat(unit)(2048)) : null;
}

async function transform({ transformations, frames }) {
  // It also skips a transformation that it does not know. This throws instead.
  transformations.forEach(({ id }) => grafana.standardTransformersRegistry.get(id));
  const result = await lastValueFrom(grafana.transformDataFrame(transformations, frames.map(grafana.createDataFrame)));
  return result.map((frame) =>
    Object.fromEntries(frame.fields.map((field) => [grafana.getFieldDisplayName(field, frame), [...field.values]]))
  );
}

async function main() {
  const { units = [], tables = [] } = JSON.parse(require('node:fs').readFileSync(0, 'utf8'));
  console.log(JSON.stringify({ units: units.map(show), tables: await Promise.all(tables.map(transform)) }));
}

main();
