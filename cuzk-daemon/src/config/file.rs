//! Reads the configuration file. Every error names the file and the line.

use std::ops::Range;
use std::path::Path;

use toml_edit::{ImDocument, Item, Key, TableLike};

use super::keys::{IGNORED, KEYS};
use super::values::nearest;
use super::Settings;
use crate::failure::Failure;
use crate::files;

const MAX_BYTES: usize = 1 << 20;

pub fn read(path: &Path) -> Result<Settings, Failure> {
    let bytes = files::read_even_empty(path, MAX_BYTES)?;
    let text =
        String::from_utf8(bytes).map_err(|_| files::bad_file(path, "it is not UTF-8 text"))?;
    let mut settings = parse(&text, &files::name(path)).map_err(Failure::BadInput)?;
    settings.file = Some(path.into());
    Ok(settings)
}

fn names() -> impl Iterator<Item = &'static str> + Clone {
    KEYS.iter()
        .map(|key| key.name)
        .chain(IGNORED.iter().copied())
}

fn entries(table: &dyn TableLike) -> impl Iterator<Item = (&Key, &Item)> {
    table
        .iter()
        .filter_map(|(name, _)| table.get_key_value(name))
}

/// Suggests a key for an unknown one: the same key in another section, or else the most similar.
fn suggestion(section: &str, key: &str) -> String {
    let moved = names().filter(|name| name.ends_with(&format!(".{key}")));
    let name = format!("{section}.{key}");
    match moved.clone().next() {
        Some(_) => nearest(&name, moved),
        None => nearest(&name, names()),
    }
}

pub fn parse(text: &str, file: &str) -> Result<Settings, String> {
    let at = |span: Option<Range<usize>>, problem: String| {
        let before = &text.as_bytes()[..span.map_or(0, |span| span.start.min(text.len()))];
        format!(
            "{file}, line {}: {problem}",
            1 + before.iter().filter(|&&byte| byte == b'\n').count()
        )
    };
    let document = ImDocument::parse(text).map_err(|error| {
        let message = match error.message() {
            "" => "a character is out of place, maybe a control character".into(),
            message => message.replace(char::is_control, "; "),
        };
        // A character that is pasted from a web page or an old editor can look just like the right one.
        let rest = error.span().and_then(|span| text.get(span.start..));
        let found = match rest.and_then(|rest| rest.chars().next()) {
            Some('\r') if !text.contains('\n') => {
                ", but the lines end in carriage returns alone".into()
            }
            Some(other) if !other.is_ascii() => format!(
                ", but found the character U+{:04X}; type it anew",
                other as u32
            ),
            _ => String::new(),
        };
        at(error.span(), format!("this is not TOML: {message}{found}"))
    })?;

    let mut settings = Settings::default();
    for (section, content) in entries(document.as_table()) {
        let sections = names().filter_map(|name| name.split('.').next());
        let is_known = sections.clone().any(|known| known == section.get());
        let Some(table) = content.as_table_like().filter(|_| is_known) else {
            let name = section.get();
            let nearest = nearest(section.get(), sections);
            let problem = match content.is_value() && !is_known && !content.is_inline_table() {
                true => format!(
                    "unknown key {name:?}; the nearest is {}",
                    suggestion("", name)
                ),
                false => format!("{name:?} is not a section; the nearest is [{nearest}]"),
            };
            return Err(at(section.span(), problem));
        };
        for (key, item) in entries(table) {
            let name = format!("{}.{}", section.get(), key.get());
            if IGNORED.contains(&&*name) {
                settings.warnings.push(at(
                    key.span(),
                    format!("{name} has no meaning here, and is ignored"),
                ));
                continue;
            }
            let Some(known) = KEYS.iter().find(|known| known.name == name) else {
                let nearest = suggestion(section.get(), key.get());
                return Err(at(
                    key.span(),
                    format!("unknown key {name:?}; the nearest is {nearest}"),
                ));
            };
            let outcome = item
                .as_value()
                .ok_or("expected a value, not a table".into());
            let outcome = outcome.and_then(|value| (known.set)(&mut settings, value));
            outcome
                .map_err(|problem| at(key.span(), format!("bad value for {name}: {problem}")))?;
        }
    }

    let tls = &settings.tls;
    let given = [
        tls.listen.is_some(),
        tls.certificate.is_some(),
        tls.key.is_some(),
        tls.client_ca.is_some(),
    ];
    if given.contains(&true) && given.contains(&false) {
        let place = document.as_table().key("tls").and_then(Key::span);
        return Err(at(
            place,
            "[tls] needs listen, certificate, key and client_ca, or none".into(),
        ));
    }
    Ok(settings)
}
