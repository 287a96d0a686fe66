mod meanings;
mod refusals;
mod setters;

use secrecy::ExposeSecret;

use super::*;

#[track_caller]
fn settings(conf: &str) -> Settings {
    Builder::from_conf(conf).unwrap().settings().unwrap()
}

#[track_caller]
fn message<T>(outcome: Result<T, Error>) -> String {
    let error = outcome.err().expect("should have been refused");
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

fn credentials(settings: &Settings) -> String {
    match &settings.credentials {
        Some(Credentials::Basic { username, password }) => {
            format!("{username}:{}", password.expose_secret())
        }
        Some(Credentials::Bearer(token)) => token.expose_secret().to_owned(),
        Some(Credentials::Rotating(source)) => source().unwrap_or_else(|error| error.to_string()),
        None => String::new(),
    }
}

#[test]
fn the_manual_names_every_key() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let manual = match std::fs::read_to_string(path) {
        // A published package comes without the manual.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return,
        read => read.unwrap(),
    };
    let missing: Vec<_> =
        keys::names().filter(|key| !manual.contains(&format!("`{key}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
