// Just enough of the syntax of IRs, assembly and Python to colour a line and find its values.

const COMMENTS = { plir: "#|//", hlo: "//", python: "#", llvm: ";", assembly: "# |//", ptx: "//", text: "(?!)" };
const TYPE = /^(?:[fiusc]\d+|bf16|bool|pred|ptr|void|half|b?float\d*|double|u?int\d+|complex\d+)$/;
const KEYWORD = new RegExp(
  "^(?:and|as|assert|class|declare|def|define|elif|else|for|from|if|import|in|is|lambda|module|not|or|" +
    "raise|return|while|with|yield|None|True|False|ENTRY|ROOT)$",
);
const patterns = new Map();

function pattern(language) {
  if (!patterns.has(language)) {
    const word = language === "python" ? String.raw`[\p{L}_]\w*` : String.raw`[%@$]?[\p{L}_.][\w.$]*(?:-[a-z][\w.]*)*`;
    const parts = [
      `(?<comment>(?:${COMMENTS[language] ?? COMMENTS.text}).*)`,
      String.raw`(?<string>"""(?:.*?"""|.*)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')`,
      String.raw`(?<type>(?:[a-z]+\d+|bool|pred)\[[\d,]*\])`,
      String.raw`0x[\da-fA-F]+|\d+\.?\d*(?:e[+-]?\d+)?`,
      String.raw`(?<word>[%@]"(?:[^"\\]|\\.)*"[\w.]*|%[\w.-]+|${language === "llvm" ? String.raw`\$[\w.]+|` : ""}${word})`,
      String.raw`\s+|.`,
    ];
    patterns.set(language, new RegExp(parts.join("|"), "gu"));
  }
  return patterns.get(language);
}

/** The tokens `{ text, kind }` of one line. `isValue` says which words name a value. */
export function tokens(line, language, isValue = () => false) {
  if (language === "docstring") return [{ text: line, kind: "string" }];
  // An instruction's op is its first plain word, after the " = " if it has one.
  let opFrom = ["python", "text", "values"].includes(language) ? Infinity : line.indexOf(" = ");
  return Array.from(line.matchAll(pattern(language)), ({ 0: text, index, groups }) => {
    let kind = ["comment", "string", "type"].find((name) => groups[name] !== undefined);
    if (groups.word === undefined) return { text, kind };
    if (isValue(text)) kind = "value";
    else if (language !== "python" && TYPE.test(text)) kind = "type";
    else if (/^[%@$]/.test(text)) kind = "name";
    else if (KEYWORD.test(text)) kind = "keyword";
    else if (index > opFrom) kind = "op";
    if (index > opFrom && (kind === "op" || kind === "keyword")) opFrom = Infinity;
    return { text, kind };
  });
}
