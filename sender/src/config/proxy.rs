//! The value of `proxy`, and the environment's variables that it may stand for.

use percent_encoding::percent_decode_str;

use super::hosts::host;
use super::values::Rule;
use super::{Host, Proxy, basic_authorization};

/// Reads the value. `variable` reads the environment, and only for `proxy=env`.
pub(super) fn proxy(
    value: &str,
    is_tls: bool,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, Rule> {
    let either_case = |name: &str| {
        let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        set(&name.to_ascii_lowercase()).or_else(|| set(name))
    };
    match value {
        // The second spellings are those of the .NET client.
        "off" | "disable" => Ok(None),
        "env" | "system" => {
            let names = [if is_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" }, "ALL_PROXY"];
            let found = names.into_iter().find_map(|name| Some((name, either_case(name)?)));
            let Some((name, value)) = found else { return Ok(None) };
            let proxy =
                url(value.trim()).map_err(|rule| format!("stands for {name}, which {rule}"))?;
            let direct = either_case("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
            Ok(Some(Proxy {
                direct: direct.split([',', ' ']).map(str::to_owned).collect(),
                ..proxy
            }))
        }
        _ => url(value).map(Some),
    }
}

/// Reads `[http://][user:password@]host[:port]`.
fn url(url: &str) -> Result<Proxy, Rule> {
    let rest = match url.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
        Some(_) => return Err("must be an `http://` proxy that takes CONNECT".into()),
        None => url,
    };
    let (credentials, address) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
    let host = host(address.trim_end_matches('/'), 80)?;
    let authorization = credentials.map(|credentials| {
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let [user, password] =
            [user, password].map(|it| percent_decode_str(it).decode_utf8_lossy());
        basic_authorization(&user, &password)
    });
    Ok(Proxy { host, authorization, direct: Vec::new() })
}

impl Proxy {
    /// Whether connections to `host` go through it. An entry of `NO_PROXY` covers its subdomains.
    pub fn serves(&self, host: &Host) -> bool {
        let names = [host.name.to_ascii_lowercase(), host.to_string().to_ascii_lowercase()];
        !self.direct.iter().any(|entry| {
            let domain = entry.trim_start_matches(['*', '.']);
            let before = names.iter().filter_map(|name| name.strip_suffix(domain));
            entry == "*"
                || (!domain.is_empty() && { before }.any(|it| it.is_empty() || it.ends_with('.')))
        })
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn read(value: &str, is_tls: bool, variables: &[(&str, &str)]) -> Result<Option<Proxy>, Rule> {
        proxy(value, is_tls, |name| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned()))
    }

    #[test]
    fn the_environment_counts_only_where_it_is_asked_for() {
        let variables = [("https_proxy", "http://secure:1/"), ("HTTP_PROXY", "plain:2\n")];
        let host =
            |value, is_tls| read(value, is_tls, &variables).unwrap().map(|it| it.host.to_string());
        assert_eq!(host("env", true).unwrap(), "secure:1");
        assert_eq!(host("system", false).unwrap(), "plain:2");
        assert_eq!(host("[::1]:3128", false).unwrap(), "[::1]:3128");
        assert_eq!(host("off", true), None);
        assert!(read("env", true, &[("HTTPS_PROXY", "")]).unwrap().is_none());
        let rule = read("env", true, &[("ALL_PROXY", "socks5://u:hunter2@h")]).err().unwrap();
        assert!(rule.contains("ALL_PROXY") && !rule.contains("hunter2"), "{rule}");
    }

    #[test]
    fn credentials_may_be_escaped_or_not() {
        for url in ["http://ann:p%40ss%3A1@proxy", "ann:p@ss:1@proxy:80"] {
            let proxy = read(url, false, &[]).unwrap().unwrap();
            assert_eq!(proxy.authorization.unwrap().expose_secret(), "Basic YW5uOnBAc3M6MQ==");
            assert_eq!(proxy.host.to_string(), "proxy:80");
        }
    }

    #[test]
    fn no_proxy_names_hosts_and_domains() {
        let serves = |list, name: &str| {
            let proxy = read("env", false, &[("http_proxy", "p"), ("no_proxy", list)]);
            proxy.unwrap().unwrap().serves(&Host { name: name.into(), port: 9000 })
        };
        let list = "localhost, .Corp.example,db:9000,10.0.0.1,";
        for direct in ["localhost", "db.corp.example", "CORP.example", "db", "10.0.0.1"] {
            assert!(!serves(list, direct), "{direct}");
        }
        assert!(["notcorp.example", "mydb", "110.0.0.1"].iter().all(|name| serves(list, name)));
        assert!(!serves("*", "db"));
    }
}
