//! Keeping web pages away. Any page that the user has open can send requests to loopback.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{HOST, ORIGIN, USER_AGENT};
use http::{HeaderValue, StatusCode, Uri};
use jsonrpsee::server::{HttpBody, HttpRequest, HttpResponse};
use tower_http::validate_request::ValidateRequest;

/// Refuses foreign host names, and foreign origins other than the listed ones.
#[derive(Clone, Debug)]
pub(super) struct Guard(pub(super) Arc<[String]>);

/// The path of a request that has one.
#[derive(Clone, Debug)]
pub(crate) struct Path(pub(crate) String);

/// A client whose habits call for other answers, as its `User-Agent` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    Foundry,
    Hardhat,
}

impl Guard {
    /// Pages served from this machine may connect, and so may wallets, which are extensions.
    fn allows_origin(&self, origin: &str) -> bool {
        let local = |uri: Uri| {
            uri.scheme_str().is_some_and(|scheme| scheme.ends_with("-extension"))
                || uri.host().is_some_and(|host| {
                    is_localhost(host) || ip(host).is_some_and(|ip| ip.is_loopback())
                })
        };
        self.0.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
            || origin.parse().is_ok_and(local)
    }
}

/// Allows only IP addresses and local names, since a page can point its own name at loopback.
fn allows_host(host: &str) -> bool {
    let allowed =
        |name: &str| ip(name).is_some() || is_localhost(name) || name == "host.docker.internal";
    host.parse::<http::uri::Authority>().is_ok_and(|authority| allowed(authority.host()))
}

fn is_localhost(host: &str) -> bool {
    host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

impl<B> ValidateRequest<B> for Guard {
    type ResponseBody = HttpBody;

    fn validate(&mut self, request: &mut HttpRequest<B>) -> Result<(), HttpResponse> {
        let header = |name| {
            request.headers().get(name).map(|it: &HeaderValue| it.to_str().unwrap_or_default())
        };
        let refusal = match (header(ORIGIN), header(HOST)) {
            (Some(origin), _) if !self.allows_origin(origin) => "this web origin is not allowed\n",
            (_, Some(host)) if !allows_host(host) => "this host name is not allowed\n",
            _ => {
                let names = [("foundry/", Client::Foundry), ("Hardhat", Client::Hardhat)];
                let agent = header(USER_AGENT).unwrap_or_default();
                if let Some((_, client)) = names.into_iter().find(|it| agent.starts_with(it.0)) {
                    request.extensions_mut().insert(client);
                }
                let path = request.uri().path().trim_matches('/');
                if !path.is_empty() {
                    let path = Path(path.into());
                    request.extensions_mut().insert(path);
                }
                return Ok(());
            }
        };
        let mut response = HttpResponse::new(refusal.into());
        *response.status_mut() = StatusCode::FORBIDDEN;
        Err(response)
    }
}
