// The page's own words. English is the key to the catalogue; each {} takes a value.

const SPELT_OUT = new Map();
const CHINESE = new Map([...CATALOGUE.phrase, ...CATALOGUE.label]);

const language = () =>
  choices.get("localStorage", "language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");

function t(text, ...values) {
  const chinese = language() === "zh" && CHINESE.get(text);

  if (chinese) return fillPlaces({ chinese, values });
  return (SPELT_OUT.get(text) ?? text).replace(/\{\}/g, () => values.shift());
}

// The English for those of the API's words that are not fit to read.
function addWords(words) {
  for (const [key, text] of Object.entries(words)) SPELT_OUT.set(key, text);
}
