//! Builds JSON from YAML's events by kubectl's rules.
//!
//! Those are YAML 1.1's, for keys too. Serde's YAML readers differ from them on scalars such as
//! `12e4567` and `tRuE`, and quote the file in their errors.

use std::collections::HashMap;

use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput, Tag,
};

use super::{
    Document, Fault, MAX_DEPTH,
    allowance::{Allowance, own_weight, weight},
    too_deep,
};

/// The most that anchors and aliases may copy, in bytes of memory.
const MOST_COPIED: usize = 64 * 1024 * 1024;

pub(super) fn documents(text: &str, allowance: &mut Allowance) -> Result<Vec<Document>, Fault> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let parser = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader { parser, line: 1, anchors: HashMap::new(), copied: 0, allowance };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            event if event.is_node() => {
                documents.push(Document { line: reader.line, value: reader.node(event, 0)? });
            }
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    copied: usize,
    allowance: &'a mut Allowance,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, Fault> {
        let next = self.parser.next().ok_or_else(|| self.fault("ends too soon"))?;
        let (event, span) = next.map_err(syntax)?;
        self.line = span.start.line();
        Ok(event)
    }

    fn fault(&self, why: impl Into<String>) -> Fault {
        Fault { line: self.line, why: why.into() }
    }

    /// The value that begins with `event`, inside `depth` lists and objects.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Fault> {
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, depth),
            Event::Scalar(text, style, anchor, tag) => {
                (scalar(&text, style, tag.as_deref()).map_err(|why| self.fault(why))?, anchor)
            }
            _ if depth == MAX_DEPTH => return Err(too_deep(self.line)),
            Event::SequenceStart(_, anchor, _) => (self.list(depth + 1)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.object(depth + 1)?, anchor),
            _ => return Err(self.fault("expected a value")),
        };
        self.spend(own_weight(&value))?;
        if anchor != 0 {
            self.charge_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, Fault> {
        let value = self.anchors.get(&anchor).cloned();
        let value = value.ok_or_else(|| self.fault("an alias lies inside its own anchor"))?;
        if depth + depth_of(&value) > MAX_DEPTH {
            return Err(too_deep(self.line));
        }
        self.charge_copy(&value)?;
        Ok(value)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.allowance.spend(bytes).map_err(|why| self.fault(why))
    }

    fn charge_copy(&mut self, value: &Value) -> Result<(), Fault> {
        let bytes = weight(value);
        self.copied += bytes;
        if self.copied > MOST_COPIED {
            return Err(self.fault(format!("aliases expand to over {} MiB", MOST_COPIED >> 20)));
        }
        self.spend(bytes)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    /// A later key wins, also when `<<` merges it in.
    fn object(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut fields = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(fields.into()),
                event if event.scalar() == Some(("<<", ScalarStyle::Plain)) => None,
                event => Some(self.key(event, depth)?),
            };
            let event = self.next()?;
            let value = self.node(event, depth)?;
            match key {
                Some(key) => drop(fields.insert(key, value)),
                None => self.merge(value, &mut fields)?,
            }
        }
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, Fault> {
        let line = self.line;
        let why = match self.node(event, depth)? {
            Value::String(key) => return Ok(key),
            key @ (Value::Number(_) | Value::Bool(_)) => return Ok(key.to_string()),
            Value::Null => "a key is null; put it in quotes",
            _ => "a key is a list or an object; is a template's placeholder left in?",
        };
        Err(Fault { line, why: why.into() })
    }

    fn merge(&self, value: Value, fields: &mut Map<String, Value>) -> Result<(), Fault> {
        let sources = match value {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        // Of several, the first wins.
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.fault("<< needs an object or a list of objects"));
            };
            fields.extend(source);
        }
        Ok(())
    }
}

fn syntax(error: ScanError) -> Fault {
    let line = error.marker().line();
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(line),
        // The only message of the parser's that quotes more than a bracket.
        ErrorKind::UnexpectedCharacter { .. } => {
            Fault { line, why: "a value starts with a reserved character; put it in quotes".into() }
        }
        _ => Fault { line, why: error.info() },
    }
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let Some(tag) = tag else {
        return if style == ScalarStyle::Plain { plain(text) } else { Ok(text.into()) };
    };
    let fits = match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value: &Value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("binary") => {
            return serde_saphyr::from_str::<String>(&format!("!!binary {}", Value::from(text)))
                .map(Value::String)
                .map_err(|_| "a !!binary value is not UTF-8 text in base64");
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(fits).ok_or("a value is not of the type that its tag names")
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => return Err("a number is not finite; put it in quotes"),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let integer = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    integer.and_then(|integer| Number::from_i128(sign * i128::from(integer))).or_else(|| {
        let float = Number::from_f64(text.parse().ok()?)?;
        Some(crate::spec::whole_number(float))
    })
}
