//! Talks to the Hugging Face hub, or to the mirror that `HF_ENDPOINT` names.
//!
//! Calls block, and end when their task is cancelled or the hub falls silent.
//! `HF_TOKEN` goes to the endpoint alone, never to where it redirects.

use std::env;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::header::{CONTENT_RANGE, LOCATION, RANGE};
use reqwest::{Client, Response, StatusCode, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::catalog::{Entry, Source, is_safe};
use crate::task::Task;
use crate::{Error, Result, Stage};

const ENDPOINT: &str = "https://huggingface.co";
const CONNECT: Duration = Duration::from_secs(10);
const STALL_SECONDS: u64 = 30;
/// Tries in a row that bring no new bytes.
const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;
const MAX_LISTING: usize = 8 << 20;
const REPORT_EVERY: Duration = Duration::from_millis(100);

enum Failure {
    /// Another try may work.
    Passing(String),
    Final(Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(if error.is_timeout() {
            "the hub did not answer in time".into()
        } else {
            root_cause(&error)
        })
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

pub(super) struct Hub<'a> {
    runtime: Option<Runtime>,
    client: Client,
    endpoint: Url,
    token: Option<SecretString>,
    source: &'a Source,
    task: &'a Task,
}

impl<'a> Hub<'a> {
    pub(super) fn new(source: &'a Source, task: &'a Task) -> Result<Self> {
        let variable =
            |name| Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
        let failed = |reason| Error::Download { url: source.name.clone(), reason };
        let endpoint = Url::parse(variable("HF_ENDPOINT").as_deref().unwrap_or(ENDPOINT)).ok();
        let endpoint = endpoint
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| failed("HF_ENDPOINT is not an http or https URL".into()))?;
        let stall = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());

        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "the successor needs cmake and a far longer build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .user_agent(concat!("caravan/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT)
            .read_timeout(Duration::from_secs(stall.unwrap_or(STALL_SECONDS).clamp(1, 3600)))
            .build()
            .map_err(|error| failed(format!("{}; set SSL_CERT_FILE", root_cause(&error))))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.map_err(|error| failed(error.to_string()))?);
        Ok(Self {
            runtime,
            client,
            endpoint,
            token: variable("HF_TOKEN").map(Into::into),
            source,
            task,
        })
    }

    /// The files of the main branch.
    pub(super) fn list(&self) -> Result<Vec<Entry>> {
        #[derive(Deserialize)]
        struct Item {
            r#type: String,
            path: String,
            #[serde(default)]
            size: u64,
            oid: Option<String>,
            lfs: Option<Large>,
        }
        #[derive(Deserialize)]
        struct Large {
            oid: String,
        }

        let mut url = self.url(&format!("api/models/{}/tree/main", self.source.repo));
        url.set_query(Some("recursive=true"));
        let items: Vec<Item> = self.persist(&url, &|| 0, async || {
            let mut response = self.get(&url, 0).await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                body.extend_from_slice(&chunk);
                if body.len() > MAX_LISTING {
                    return Err(fatal(&url, "the list of files is too long"));
                }
            }
            let unreadable = "the answer is not a list of files; check HF_ENDPOINT and the proxy";
            serde_json::from_slice(&body).map_err(|_| fatal(&url, unreadable))
        })?;
        let entry = |item: Item| {
            let id = item.lfs.map(|large| large.oid).or(item.oid);
            let id = id.filter(|id| {
                matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
            });
            Entry { path: item.path, size: item.size, id }
        };
        Ok(items
            .into_iter()
            .filter(|item| item.r#type == "file" && is_safe(&item.path))
            .map(entry)
            .collect())
    }

    /// Completes `file`, which is at `path` and holds some start of `entry`.
    pub(super) fn download(&self, entry: &Entry, file: &File, path: &Path) -> Result<()> {
        let url = self.file_url(entry);
        let held = || file.metadata().map_or(0, |file| file.len());
        self.persist(&url, &held, async || {
            let mut at = held();
            if at >= entry.size {
                return Ok(());
            }
            let mut response = self.get(&url, at).await?;
            if response.status() == StatusCode::PARTIAL_CONTENT {
                let range =
                    response.headers().get(CONTENT_RANGE).map_or(&[][..], |range| range.as_bytes());
                if !range.starts_with(format!("bytes {at}-").as_bytes()) {
                    return Err(fatal(&url, "the hub sent another part than was asked for"));
                }
            } else {
                at = 0;
            }
            let mut reported = Instant::now();
            while let Some(chunk) = response.chunk().await? {
                if chunk.len() as u64 > entry.size - at {
                    return Err(fatal(&url, "it is longer than the hub listed"));
                }
                // By position, so that a second writer can only write the same bytes again.
                file.write_all_at(&chunk, at)
                    .map_err(|error| Failure::Final(Error::io("write", path)(error)))?;
                at += chunk.len() as u64;
                if reported.elapsed() >= REPORT_EVERY && at < entry.size && entry.sha256().is_some()
                {
                    self.task.progress(Stage::Download, at, entry.size).map_err(Failure::Final)?;
                    reported = Instant::now();
                }
            }
            if at < entry.size {
                Err(Failure::Passing("the connection closed early".into()))
            } else {
                Ok(())
            }
        })
    }

    pub(super) fn error(&self, entry: &Entry, reason: &str) -> Error {
        failure(&self.file_url(entry), reason)
    }

    fn file_url(&self, entry: &Entry) -> Url {
        self.url(&format!("{}/resolve/main/{}", self.source.repo, entry.path))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{path}", self.endpoint.path().trim_end_matches('/')));
        url
    }

    /// Repeats `attempt` until it works, or has failed [`ATTEMPTS`] times with `held` no higher.
    fn persist<T>(
        &self,
        url: &Url,
        held: &dyn Fn() -> u64,
        attempt: impl AsyncFn() -> Result<T, Failure>,
    ) -> Result<T> {
        let attempts = async {
            let (mut failures, mut furthest) = (0, held());
            loop {
                let reason = match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(Failure::Final(error)) => return Err(error),
                    Err(Failure::Passing(reason)) => reason,
                };
                failures = if held() > furthest { 1 } else { failures + 1 };
                furthest = furthest.max(held());
                if failures == ATTEMPTS {
                    let advice = "check the network, or HTTPS_PROXY, HF_ENDPOINT and SSL_CERT_FILE";
                    return Err(failure(url, &format!("{reason}; {advice}")));
                }
                self.task.notice(format!("Trying the hub again: {reason}"));
                tokio::time::sleep(Duration::from_secs(failures.into())).await;
            }
        };
        self.runtime.as_ref().expect("taken only on drop").block_on(async {
            tokio::select! {
                result = attempts => result,
                () = self.task.cancelled() => Err(Error::Cancelled),
            }
        })
    }

    async fn get(&self, start: &Url, offset: u64) -> Result<Response, Failure> {
        let mut url = start.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.get(url.clone());
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            if let Some(token) =
                self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin())
            {
                request = request.bearer_auth(token.expose_secret());
            }
            let response = request.send().await?;
            let status = response.status();
            let location =
                response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match (status.as_u16(), location) {
                (200 | 206, _) => return Ok(response),
                (301..=308, Some(next)) => url = next,
                (status @ (401 | 403 | 404 | 451), _) => {
                    return Err(Failure::Final(Error::Refused {
                        model: self.source.name.clone(),
                        status,
                    }));
                }
                (408 | 429 | 500.., _) => return Err(Failure::Passing(format!("HTTP {status}"))),
                _ => return Err(fatal(start, &format!("HTTP {status}"))),
            }
        }
        Err(fatal(start, "too many redirects"))
    }
}

impl Drop for Hub<'_> {
    /// A name lookup that hangs must not hold up the error.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Names `url` without any password in it.
fn failure(url: &Url, reason: &str) -> Error {
    Error::Download {
        url: format!("{}{}", url.origin().ascii_serialization(), url.path()),
        reason: reason.into(),
    }
}

fn fatal(url: &Url, reason: &str) -> Failure {
    Failure::Final(failure(url, reason))
}
