//! The Hub's address. A user and password in it are taken out at once, so that no URL holds them
//! and no message can show them.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

pub struct Endpoint {
    /// The address with no credentials, and no slash at its end.
    base: Uri,
    authorization: Option<String>,
}

impl Endpoint {
    /// Fails unless `text` is an HTTP address. The error quotes none of it, since it is not known
    /// which part of a malformed address is the password.
    pub fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "it is not of the form https://[USER:PASSWORD@]HOST[:PORT][/PATH]";
        let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
        ensure!(["http", "https"].contains(&&*scheme.to_lowercase()), FORM);
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        ensure!(
            !credentials.contains(['/', '?', '#']),
            "write / ? and # in a password as %2F %3F and %23, and @ in a path as %40"
        );
        let base: Uri = format!("{scheme}://{place}").parse().ok().context(FORM)?;
        let only_host = base.authority().is_some_and(|place| place.as_str() == place.host());
        ensure!((only_host || base.port().is_some()) && !place.contains(['?', '#']), FORM);

        let authorization = (!credentials.is_empty()).then(|| {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let pair = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        Ok(Self { base, authorization })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.base.to_string().trim_end_matches('/'))
    }

    /// The `Authorization` header for `url`. Other servers that a redirect leads to get none.
    pub fn authorization(&self, url: &Uri) -> Option<&str> {
        let same = url.scheme() == self.base.scheme() && url.authority() == self.base.authority();
        self.authorization.as_deref().filter(|_| same)
    }
}

/// Where a redirect from `url` to `location` leads. Fails if that is no address.
pub fn follow(url: &Uri, location: &str) -> Result<Uri> {
    let (scheme, server) = url.scheme().zip(url.authority()).context("a URL has no server")?;
    let folder = url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    let start = match location.split_once('/') {
        Some((first, _)) if first.ends_with(':') => String::new(),
        Some(("", rest)) if rest.starts_with('/') => format!("{scheme}:"),
        Some(("", _)) => format!("{scheme}://{server}"),
        _ => format!("{scheme}://{server}{folder}/"),
    };
    (start + location).parse().context("a redirect is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_may_leave_out_the_scheme_the_server_or_the_folder() {
        let url = "https://hub:8/a/b?c=/d".parse().unwrap();
        for (location, expected) in [
            ("http://store/x?y=1", "http://store/x?y=1"),
            ("//store/x", "https://store/x"),
            ("/x?from=http://y", "https://hub:8/x?from=http://y"),
            ("x/y", "https://hub:8/a/x/y"),
        ] {
            assert_eq!(follow(&url, location).unwrap(), expected);
        }
    }

    #[test]
    fn credentials_are_for_one_scheme_host_and_port() {
        let endpoint = Endpoint::parse("https://me:secret@hub/mirror/").unwrap();
        assert_eq!(endpoint.url("file"), "https://hub/mirror/file");
        let gets = |url: &str| endpoint.authorization(&url.parse().unwrap()).is_some();
        assert!(gets("https://HUB/other"));
        assert!(!gets("http://hub/mirror") && !gets("https://hub:8/") && !gets("https://hub.x/"));
    }

    #[test]
    fn a_malformed_address_is_refused_without_being_quoted() {
        for text in [
            "me:secret@hub",
            "secret://hub",
            "https:/me:secret@hub",
            "https://me:secret",
            "https://me:secret@",
            "https://me:secret@a hub",
            "https://me:1/secret@hub",
            "https://me:1#secret@hub",
            "https://hub?password=secret",
        ] {
            let error = Endpoint::parse(text).err().expect(text);
            assert!(!format!("{error:?}").contains("secret"), "{text}");
        }
    }
}
