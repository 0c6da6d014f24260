//! Turns a conversation into a prompt, with the Jinja template that the model was trained on.

use std::path::Path;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Deserialize;
use support::text;
use tensor_io::Gguf;

use crate::tokenizer::Tokenizer;

const NAME: &str = "chat_template";
/// The longest templates of real models have about 20 KB.
const MAX_TEMPLATE_BYTES: usize = 128 << 10;
/// One unit pays for an instruction, or for 64 bytes that a template makes. A message takes about a hundred.
/// Printing a list is paid for only afterwards, so fuel does not stop a list that is built to nest copies of itself.
const FUEL: u64 = 1_000_000;
const RECURSION_LIMIT: usize = 100;
const STACK_PER_BYTE: usize = 2 << 10;
const MAX_INDENT: usize = 16;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message from `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Message {
        Message { role: role.into(), content: content.into() }
    }
}

/// A model's chat template, compiled with the settings that Hugging Face's `transformers` uses.
#[derive(Debug)]
pub struct Template {
    environment: Environment<'static>,
    /// The file that it came from, as errors name it.
    path: String,
}

impl Template {
    /// The file's template, or `None` if it has none. Fails, naming the path, if it does not compile.
    pub fn from_gguf(file: &Gguf, tokenizer: &Tokenizer) -> Result<Option<Template>> {
        let source = file.get_optional("tokenizer.chat_template")?;
        source.map(|source| Template::new(source, file.path(), tokenizer)).transpose()
    }

    /// As [`from_gguf`](Self::from_gguf), for the `tokenizer_config.json` of a Hugging Face folder.
    pub fn from_folder(folder: &Path, tokenizer: &Tokenizer) -> Result<Option<Template>> {
        #[derive(Deserialize)]
        struct Settings {
            chat_template: Option<String>,
        }
        let path = folder.join("tokenizer_config.json");
        let settings: Settings = text::read(&path, |json| Ok(serde_json::from_str(json)?))?;
        settings.chat_template.map(|source| Template::new(&source, &path, tokenizer)).transpose()
    }

    fn new(source: &str, path: &Path, tokenizer: &Tokenizer) -> Result<Template> {
        let (path, len) = (path.display().to_string(), source.len());
        ensure!(
            len <= MAX_TEMPLATE_BYTES,
            "{path}: its chat template has {len} bytes, and the most is {MAX_TEMPLATE_BYTES}"
        );
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_debug(false);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(RECURSION_LIMIT);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", tojson);
        environment.add_global("bos_token", tokenizer.bos_token().unwrap_or(""));
        environment.add_global("eos_token", tokenizer.eos_token().unwrap_or(""));
        // The compiler recurses along a chain such as `a.b.c`, so it gets a stack that no chain can fill.
        let compiler = thread::Builder::new().stack_size((2 << 20) + STACK_PER_BYTE * len);
        let compile = || environment.add_template_owned(NAME, source.to_owned());
        let added = thread::scope(|scope| -> Result<()> {
            let compiled = compiler.spawn_scoped(scope, compile)?.join();
            Ok(compiled.map_err(|_| anyhow!("the compiler panicked"))??)
        });
        added.with_context(|| format!("{path}: its chat template does not compile"))?;
        Ok(Template { environment, path })
    }

    /// The prompt that asks for the assistant's next turn. It may start with BOS, which
    /// [`Tokenizer::encode`] does not add again.
    ///
    /// Fails, naming the path, if the template refuses the conversation, is faulty or does too much work.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let as_map =
            |message: &Message| context!(role => &message.role, content => &message.content);
        let messages = Value::from_iter(messages.iter().map(as_map));
        let variables = context!(messages, add_generation_prompt => true);
        let prompt = self.environment.get_template(NAME)?.render(variables);
        prompt.map_err(|error| {
            anyhow!(error).context(format!("{}: its chat template failed", self.path))
        })
    }
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// JSON as Python writes it for a prompt. Jinja's own filter also escapes four characters for HTML.
fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return raise_exception("ensure_ascii is not supported".into());
    }
    if let Some(indent) = options.get::<Option<usize>>("indent")?.filter(|&n| n > MAX_INDENT) {
        return raise_exception(format!("an indent of {indent} is over {MAX_INDENT}"));
    }
    let json = minijinja::filters::tojson(value, None, options)?.to_string();
    let escapes = [(r"\u003c", "<"), (r"\u003e", ">"), (r"\u0026", "&"), (r"\u0027", "'")];
    let restore = |part: &str| {
        escapes.iter().fold(part.to_owned(), |part, (escape, plain)| part.replace(escape, plain))
    };
    // An escaped backslash starts no escape.
    Ok(Vec::from_iter(json.split(r"\\").map(restore)).join(r"\\"))
}

/// Today's date in UTC, which templates such as Llama 3.2's tell the model.
fn strftime_now(format: &str) -> Result<String, Error> {
    const MONTHS: [&str; 12] = [
        "January",
        "February",
        "March",
        "April",
        "May",
        "June",
        "July",
        "August",
        "September",
        "October",
        "November",
        "December",
    ];
    let mut days = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_secs() / 86_400);
    let (mut year, mut month) = (1970, 0);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        let Some(left) = days.checked_sub(length) else { break };
        (days, year, month) = (left, year + month / 11, (month + 1) % 12);
    }
    let date = format
        .replace("%Y", &year.to_string())
        .replace("%m", &format!("{:02}", month + 1))
        .replace("%d", &format!("{:02}", days + 1))
        .replace("%B", MONTHS[month])
        .replace("%b", &MONTHS[month][..3]);
    match date.contains('%') {
        true => raise_exception(format!("the date format {format:?} is not supported")),
        false => Ok(date),
    }
}
