/* The forms of /proc/PID/cgroup that the runtimes make. */
#include "base/auto.h"
#include "base/container.h"
#include "suite.h"

#define ID "8618d3540ce713dd59ed0549719643a71dd482c40c21685773e7ac1291b004f5"
#define OUTER "fce6f52914c45673e3b34d9ede950fc24951c31380818f3e256e93eb0fe1f410"
#define UID "1544eb37-e4f7-49eb-8cc4-3d01c41be77b"
#define STATIC_UID "0e76075975764c0b89d0bf5c9539026e"
#define POD_SLICE "kubepods-burstable-pod1544eb37_e4f7_49eb_8cc4_3d01c41be77b.slice"
#define IN_POD "0::/kubepods.slice/kubepods-burstable.slice/" POD_SLICE

static const struct example {
    const char *cgroups, *id, *runtime, *pod_uid;
} examples[] = {
    { "12:rdma:/\n11:cpu,cpuacct:/docker/" ID "\n0::/system.slice/containerd.service\n", ID,
      "docker" },
    { "0::/system.slice/docker-" ID ".scope\n", ID, "docker" },
    { "0::/default/" ID "\n", ID },
    { "0::/system.slice/nerdctl-" ID ".scope\n", ID, "containerd" },
    { "0::/machine.slice/libpod-" ID ".scope/container\n", ID, "podman" },
    { "4:memory:/libpod_parent/libpod-" ID "\n", ID, "podman" },
    { "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-" ID ".scope\n", ID,
      "podman" },
    { "4:memory:/isulad/" ID "\n", ID, "isulad" },
    { "4:memory:/system.slice/isulad-" ID ".scope\n", ID, "isulad" },

    { "4:memory:/kubepods/besteffort/pod" UID "/" ID "\n", ID, NULL, UID },
    { "4:memory:/kubepods/pod" STATIC_UID "/" ID "\n", ID, NULL, STATIC_UID },
    { "4:memory:/kubepods/pod" UID "/crio-" ID "\n", ID, "cri-o", UID },
    { IN_POD "/cri-containerd-" ID ".scope\n", ID, "containerd", UID },
    { IN_POD "/crio-" ID ".scope/container\n", ID, "cri-o", UID },
    { IN_POD "/docker-" ID ".scope\n", ID, "docker", UID },
    { "3:cpu:/system.slice/containerd.service/" POD_SLICE ":cri-containerd:" ID "\n", ID,
      "containerd", UID },
    { "4:memory:/docker/" OUTER "/kubepods/pod" UID "/" ID "\n", ID, NULL, UID },

    /* As a daemon with a cgroup namespace of its own sees them. */
    { "0::/../../" POD_SLICE "/cri-containerd-" ID ".scope\n", ID, "containerd", UID },
    { "4:memory:/../" ID "\n", ID },

    { "" },
    { "0::/\n" },
    { "0::/user.slice/user-0.slice/session-3.scope\n" },
    { "0::/system.slice/docker.service\n" },
    { "0::/machine.slice/libpod-conmon-" ID ".scope\n" },
    { "0::/docker/" ID "0\n" },
    { "0::/podcast/pod12\n" },
    { ID },
};

START_TEST(a_path_names_its_container_and_pod)
{
    for (const struct example *each = examples; each < examples + LENGTH(examples); each++) {
        struct container container = container_from_cgroups(each->cgroups);

        ck_assert_str_eq(container.id, each->id ?: "");
        ck_assert_pstr_eq(container.runtime, each->runtime);
        ck_assert_str_eq(container.pod_uid, each->pod_uid ?: "");
    }
}

SUITE("container", a_path_names_its_container_and_pod)
