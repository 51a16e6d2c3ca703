// Fills templates with docxtemplater. Reads [[base64, data], ...] and writes [base64, ...], as JSON.
const fs = require("node:fs");
const Docxtemplater = require("docxtemplater");
const PizZip = require("pizzip");

/** Return the base64 DOCX `template` filled with `data`, as base64. */
function fillTemplate([template, data]) {
  const zip = new PizZip(template, { base64: true });
  const document = new Docxtemplater(zip, { paragraphLoop: true, linebreaks: true });
  document.render(data);
  return document.toBuffer().toString("base64");
}

process.stdout.write(JSON.stringify(JSON.parse(fs.readFileSync(0, "utf8")).map(fillTemplate)));
