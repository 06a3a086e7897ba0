//! A whole provider, whose cloud is a folder and whose instances are files in it.
//!
//! ```text
//! cargo run -p actuator-api --example actuator-folder -- serve --listen unix:///tmp/f.sock --folder DIR
//! ```

use std::{error, fs, path::PathBuf, process::ExitCode, time::Duration};

use actuator_api::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct FolderSpec {
    instance_type: String,
}

impl Spec for FolderSpec {
    const KINDS: &[&str] = &["FolderMachineProviderConfig"];
    const API_VERSIONS: &[&str] = &["machine.openshift.io/v1beta1"];

    fn check(&self, _: &Context, problems: &mut Problems) {
        if self.instance_type.is_empty() {
            problems.error("instanceType", "is required");
        }
    }
}

/// The provider, and its own flags.
#[derive(clap::Args)]
struct Folder {
    /// Where the instances are kept
    #[arg(long, value_name = "DIR")]
    folder: PathBuf,
}

/// What the file ID.json holds.
#[derive(Serialize, Deserialize)]
struct Server {
    id: String,
    uid: String,
    name: String,
    cluster: String,
    instance_type: String,
}

impl Folder {
    /// Any failure is an error, since an unreadable file may be the Machine's.
    fn find(&self, call: &Call<FolderSpec>) -> Result<Option<Server>> {
        for file in fs::read_dir(&self.folder).map_err(unavailable)? {
            let path = file.map_err(unavailable)?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let text = fs::read(path).map_err(unavailable)?;
                let server: Server = serde_json::from_slice(&text).map_err(unavailable)?;
                if call.owns(Marks {
                    machine_uid: Some(&server.uid),
                    machine_name: &server.name,
                    in_cluster: server.cluster == call.cluster_id().as_str(),
                    provider_id: &provider_id(&server.id),
                }) {
                    return Ok(Some(server));
                }
            }
        }
        Ok(None)
    }

    /// Writes the file with this Machine's marks, whole or not at all.
    fn mark(&self, id: String, call: &Call<FolderSpec>) -> Result<Instance> {
        let uid = call.machine.uid.clone();
        let name = call.machine.name.clone();
        let cluster = call.cluster_id().to_string();
        let instance_type = call.spec.instance_type.clone();
        let server = Server { id, uid, name, cluster, instance_type };
        let file = tempfile::NamedTempFile::new_in(&self.folder).map_err(unavailable)?;
        serde_json::to_writer(&file, &server).map_err(unavailable)?;
        file.persist(self.folder.join(format!("{}.json", server.id))).map_err(unavailable)?;
        Ok(instance(server))
    }
}

fn unavailable(error: impl error::Error) -> Error {
    ErrorKind::Unavailable.because(error.to_string())
}

fn provider_id(id: &str) -> ProviderId {
    ProviderId::new(format!("folder://{id}"))
}

fn instance(server: Server) -> Instance {
    let state = InstanceState::Running;
    let provider_id = Some(provider_id(&server.id));
    Instance { state, provider_id, setup_complete: true, ..Instance::default() }
}

#[async_trait]
impl Provider for Folder {
    type Spec = FolderSpec;
    const NAME: &str = "folder";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const OPTIONAL_CALLS: &[OptionalCall] = &[OptionalCall::Check];

    fn behaviour(&self) -> Behaviour {
        Behaviour { visibility_window: Duration::ZERO, create_is_repeatable: true }
    }

    async fn create(&self, call: &Call<FolderSpec>) -> Result<Instance> {
        // Named by the token, so that two creates at once write one file.
        let id = self.find(call)?.map_or_else(|| call.token("file"), |server| server.id);
        call.check_time()?;
        self.mark(id, call)
    }

    async fn exists(&self, call: &Call<FolderSpec>) -> Result<Presence> {
        Ok(self.find(call)?.map(instance).into())
    }

    async fn update(&self, call: &Call<FolderSpec>) -> Result<Presence> {
        match self.find(call)? {
            Some(it) if it.uid != call.machine.uid => self.mark(it.id, call).map(Presence::Present),
            found => Ok(found.map(instance).into()),
        }
    }

    async fn delete(&self, call: &Call<FolderSpec>, _volumes_attached: bool) -> Result<Deletion> {
        if let Some(server) = self.find(call)? {
            fs::remove_file(self.folder.join(format!("{}.json", server.id)))
                .map_err(unavailable)?;
        }
        Ok(Deletion::Gone)
    }

    async fn check(&self, _: &FolderSpec, _: &Scope, checklist: &Checklist) -> Result<()> {
        checklist.require(
            "",
            "the folder can be read",
            self.folder.read_dir().map_err(unavailable),
        );
        checklist.unchecked("", "whether it can be written to: only a write would tell");
        Ok(())
    }
}

fn main() -> ExitCode {
    actuator_api::main(async |flags: Folder| match flags.folder.read_dir() {
        Ok(_) => Ok(flags),
        Err(error) => Err(format!("--folder {}: {error}", flags.folder.display())),
    })
}
