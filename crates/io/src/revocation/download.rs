//! One request for a list, which is judged as it arrives.

use std::{io, sync::Arc, time::Duration};

use futures::{TryStreamExt, stream};
use kvtls_core::text;
use kvtls_x509::crl::{List, ListError, Lookup};
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ETAG, HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
    redirect,
};
use tokio_util::io::{StreamReader, SyncIoBridge};

const SILENCE: Duration = Duration::from_secs(10);
/// The largest list takes this long at under half a megabyte a second.
const DEADLINE: Duration = Duration::from_mins(5);

pub(super) struct Downloader(Client);

pub(super) enum Download {
    Unchanged,
    /// With the headers that ask for it only if it has changed.
    New(Box<List>, HeaderMap),
}

impl Downloader {
    /// `HTTP_PROXY` applies. A redirect could lead to a host that is not allowed.
    pub(super) fn new() -> reqwest::Result<Self> {
        let builder = Client::builder()
            // Some hosts refuse a request with none.
            .user_agent(concat!("kvtls/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0);
        builder
            .connect_timeout(SILENCE)
            .read_timeout(SILENCE)
            .timeout(DEADLINE)
            .build()
            .map(Self)
    }

    /// `count` hears of each part that arrives.
    pub(super) async fn get(
        &self,
        address: &Url,
        conditions: HeaderMap,
        lookups: Vec<Arc<Lookup>>,
        count: impl Fn(u64) + Send + 'static,
    ) -> Result<Download, ListError> {
        let is_conditional = !conditions.is_empty();
        let response = self.0.get(address.clone()).headers(conditions).send().await;
        let response = response.map_err(|error| ListError::Unreadable(cause_of(error)))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if is_conditional => return Ok(Download::Unchanged),
            status => {
                return Err(ListError::Unreadable(format!(
                    "the server answered {status}"
                )));
            }
        }
        let pairs = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)].into_iter();
        let conditions = pairs
            .filter_map(|(given, condition)| {
                Some((
                    condition,
                    response.headers().get(given)?.as_bytes().try_into().ok()?,
                ))
            })
            .collect();

        let parts = stream::try_unfold(response, async |mut response: Response| {
            Ok(response.chunk().await?.map(|part| (part, response)))
        });
        let parts = parts
            .inspect_ok(move |part| count(part.len() as u64))
            .map_err(|error| io::Error::other(cause_of(error)));
        let body = io::BufReader::with_capacity(
            64 << 10,
            SyncIoBridge::new(StreamReader::new(Box::pin(parts))),
        );
        let list = tokio::task::spawn_blocking(move || {
            List::read(body, lookups.iter().map(|lookup| &**lookup))
        })
        .await;
        Ok(Download::New(
            list.map_err(|_| ListError::Damaged)??.into(),
            conditions,
        ))
    }
}

fn cause_of(error: reqwest::Error) -> String {
    text::excerpt(&text::with_causes(&error.without_url()))
}
