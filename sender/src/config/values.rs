//! The kinds of value: how each is read from text, and the checks that setters must pass too.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Durability, DurableAck, ErrorPolicy, InitialConnect, Roots, SchemaMode};

/// The rule that a value broke, worded to follow the name of its key.
pub(super) type Rule = String;

fn require(holds: bool, rule: impl Display) -> Result<(), Rule> {
    if holds { Ok(()) } else { Err(rule.to_string()) }
}

pub(super) fn text(text: &str) -> Result<String, Rule> {
    Ok(text.to_owned())
}

pub(super) fn path(text: &str) -> Result<PathBuf, Rule> {
    // Paths do appear in later errors.
    let swallowed = ["password=", "pass=", "token="].iter().any(|key| text.contains(key));
    require(!swallowed, "runs into a credential: end it with a single `;`")?;
    Ok(text.into())
}

pub(super) fn ip_address(text: &str) -> Result<IpAddr, Rule> {
    text.parse().map_err(|_| "must be an IP address".into())
}

fn scaled<T: TryFrom<u64>>(digits: &str, unit: u64, kind: &str) -> Result<T, Rule> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    require(is_number, format_args!("must be {kind}"))?;
    let value = digits.parse::<u64>().ok().and_then(|value| value.checked_mul(unit));
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| "is too large".into())
}

pub(super) fn number<T: TryFrom<u64>>(text: &str) -> Result<T, Rule> {
    scaled(text, 1, "a whole number")
}

pub(super) fn size<T: TryFrom<u64>>(text: &str) -> Result<T, Rule> {
    let text = text.to_ascii_lowercase();
    let text = text.strip_suffix('b').unwrap_or(&text);
    let (digits, unit) = [('k', 1 << 10), ('m', 1 << 20), ('g', 1 << 30), ('t', 1 << 40)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    scaled(digits, unit, "a size such as 65536, 64k, 4m or 1g")
}

pub(super) fn millis(text: &str) -> Result<Duration, Rule> {
    scaled(text, 1, "a whole number of milliseconds").map(Duration::from_millis)
}

/// Milliseconds, where a negative number means the same as zero.
pub(super) fn signed_millis(text: &str) -> Result<Duration, Rule> {
    match text.strip_prefix('-') {
        Some(digits) => millis(digits).map(|_| Duration::ZERO),
        None => millis(text),
    }
}

pub(super) fn or_off<T>(
    read: fn(&str) -> Result<T, Rule>,
) -> impl Fn(&str) -> Result<Option<T>, Rule> {
    move |text| match text {
        "off" => Ok(None),
        _ => read(text).map(Some).map_err(|rule| format!("{rule} (`off` turns it off)")),
    }
}

/// A size, where zero means the same as `off`.
pub(super) fn size_or_off(text: &str) -> Result<Option<usize>, Rule> {
    Ok(or_off(size::<usize>)(text)?.filter(|&size| size > 0))
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Rule> {
    let chosen = choices.iter().find(|(word, _)| *word == text);
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("`{word}`")).collect();
        format!("must be one of {}", words.join(", "))
    })
}

pub(super) fn switch(text: &str) -> Result<bool, Rule> {
    one_of(text, &[("on", true), ("off", false), ("true", true), ("false", false)])
}

pub(super) fn durable_ack(text: &str) -> Result<DurableAck, Rule> {
    use DurableAck::*;
    let choices = [
        ("on", Replicated),
        ("off", Off),
        ("true", Replicated),
        ("false", Off),
        ("local", Local),
        ("replicated", Replicated),
        ("local,replicated", LocalAndReplicated),
    ];
    one_of(text, &choices)
}

pub(super) fn unsafe_off(text: &str) -> Result<bool, Rule> {
    one_of(text, &[("on", false), ("unsafe_off", true)])
}

pub(super) fn roots(text: &str) -> Result<Option<Roots>, Rule> {
    let needs_feature = text.starts_with("webpki") && !cfg!(feature = "webpki-roots");
    require(
        !needs_feature,
        "can use bundled roots only with the `webpki-roots` feature of qwp-sender",
    )?;
    let choices = [
        ("os_roots", Some(Roots::System)),
        ("webpki_roots", Some(Roots::Bundled)),
        ("webpki_and_os_roots", Some(Roots::SystemAndBundled)),
        ("pem_file", None),
    ];
    one_of(text, &choices)
}

pub(super) fn transaction(text: &str) -> Result<bool, Rule> {
    let rule = "does not support `strict`: use `on`, and keep a transaction below the server's \
                limit of uncommitted rows";
    require(text != "strict", rule)?;
    switch(text)
}

pub(super) fn protocol_version(text: &str) -> Result<Option<u8>, Rule> {
    one_of(text, &[("auto", None), ("1", Some(1)), ("2", Some(2)), ("3", Some(3))])
}

pub(super) fn initial_connect(text: &str) -> Result<InitialConnect, Rule> {
    use InitialConnect::*;
    let choices = [
        ("off", Once),
        ("false", Once),
        ("on", Retry),
        ("true", Retry),
        ("sync", Retry),
        ("async", Background),
    ];
    one_of(text, &choices)
}

pub(super) fn policy(text: &str) -> Result<ErrorPolicy, Rule> {
    use ErrorPolicy::*;
    let rule = "does not support `drop`: use `dead_letter`, with a handler that may drop the rows";
    require(text != "drop", rule)?;
    let choices = [
        ("auto", Auto),
        ("terminal", Terminal),
        ("halt", Terminal),
        ("retriable", Retriable),
        ("retriable_other", RetriableOther),
        ("dead_letter", DeadLetter),
    ];
    one_of(text, &choices)
}

pub(super) fn durability(text: &str) -> Result<Durability, Rule> {
    use Durability::*;
    require(text != "append", "does not support `append`: `flush` syncs before a flush returns")?;
    one_of(text, &[("memory", Memory), ("periodic", Periodic), ("flush", Flush)])
}

pub(super) fn schema_mode(text: &str) -> Result<SchemaMode, Rule> {
    use SchemaMode::*;
    one_of(text, &[("auto", Auto), ("strict", Strict), ("off", Off)])
}

pub(super) fn at_least<T: PartialOrd + Display>(min: T) -> impl Fn(&T) -> Result<(), Rule> {
    move |value| require(*value >= min, format_args!("must be at least {min}"))
}

pub(super) fn between<T: PartialOrd + Display>(min: T, max: T) -> impl Fn(&T) -> Result<(), Rule> {
    move |value| require(*value >= min && *value <= max, format_args!("must be {min} to {max}"))
}

pub(super) fn at_least_millis(min: u128) -> impl Fn(&Duration) -> Result<(), Rule> {
    move |value| require(value.as_millis() >= min, format_args!("must be at least {min} ms"))
}

pub(super) fn if_some<T>(
    check: impl Fn(&T) -> Result<(), Rule>,
) -> impl Fn(&Option<T>) -> Result<(), Rule> {
    move |value| value.as_ref().map_or(Ok(()), &check)
}

pub(super) fn plain_text(text: &str) -> Result<(), Rule> {
    require(!text.is_empty(), "must not be empty")?;
    require(!text.contains(char::is_control), "must not hold a control character")
}

pub(super) fn user_name(text: &str) -> Result<(), Rule> {
    plain_text(text)?;
    require(!text.contains(':'), "must not hold a `:`, which ends it in Basic authentication")
}

/// Text that goes into an HTTP header as it is.
pub(super) fn header_text(text: &str) -> Result<(), Rule> {
    plain_text(text)?;
    require(text.bytes().all(|b| b.is_ascii_graphic()), "must be printable ASCII without spaces")
}

pub(super) fn url_path(text: &str) -> Result<(), Rule> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%".contains(&byte);
    let rule = "must be a path such as `/questdb`, of up to 255 ASCII letters, digits, `/`, `-`, `.`, \
                `_`, `~` or `%`";
    require(text.len() <= 255 && text.bytes().all(allowed), rule)
}

pub(super) fn slot_name(text: &str) -> Result<(), Rule> {
    let allowed = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let rule = "must be 1 to 255 ASCII letters, digits, `_` or `-`";
    require(allowed && (1..=255).contains(&text.len()), rule)
}

pub(super) fn some_path(path: &Path) -> Result<(), Rule> {
    require(!path.as_os_str().is_empty(), "must not be empty")
}

pub(super) fn pem_path(path: &Path) -> Result<(), Rule> {
    some_path(path)?;
    let extension = path.extension().unwrap_or_default();
    let is_store = ["jks", "p12", "pfx"].iter().any(|store| extension.eq_ignore_ascii_case(store));
    require(
        !is_store,
        "must be a PEM file, not a Java key store: `keytool -exportcert -rfc` makes one",
    )
}
