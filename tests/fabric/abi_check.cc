// Compares third_party/fabric_abi.h with the real headers. It only has to compile; run.sh does
// that.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <type_traits>

#include "third_party/fabric_abi.h"

namespace {

namespace ours = goc10d::fabric::abi;

// Whether our type may stand for the real one. The structs behind pointers are compared below.
template <class Ours, class Real>
struct Fits : std::bool_constant<sizeof(Ours) == sizeof(Real) &&
                                 std::is_pointer_v<Ours> == std::is_pointer_v<Real>> {};
template <>
struct Fits<void, void> : std::true_type {};
template <class Our, class... Ours, class Real, class... Reals>
struct Fits<Our (*)(Ours...), Real (*)(Reals...)>
    : std::conjunction<Fits<Our, Real>, Fits<Ours, Reals>...> {};

#define MEMBER(type, member)                                                     \
  static_assert(offsetof(ours::type, member) == offsetof(struct type, member) && \
                Fits<decltype(ours::type::member), decltype(::type::member)>::value)
MEMBER(fid, fclass);
MEMBER(fid, context);
MEMBER(fid, ops);
MEMBER(fi_ops, close);
MEMBER(fi_ops, bind);
MEMBER(fi_ops, control);
MEMBER(fi_ep_attr, type);
MEMBER(fi_fabric_attr, prov_name);
MEMBER(fi_info, caps);
MEMBER(fi_info, handle);
MEMBER(fi_info, ep_attr);
MEMBER(fi_info, fabric_attr);
MEMBER(fi_wait_attr, wait_obj);
MEMBER(fi_ops_wait, wait);
MEMBER(fid_wait, fid);
MEMBER(fid_wait, ops);
MEMBER(fi_eq_attr, wait_obj);
MEMBER(fi_eq_attr, wait_set);
MEMBER(fi_eq_cm_entry, fid);
MEMBER(fi_eq_cm_entry, info);
MEMBER(fi_eq_err_entry, fid);
MEMBER(fi_eq_err_entry, err);
MEMBER(fi_ops_eq, read);
MEMBER(fi_ops_eq, readerr);
MEMBER(fid_eq, fid);
MEMBER(fid_eq, ops);
MEMBER(fi_cq_attr, format);
MEMBER(fi_cq_attr, wait_obj);
MEMBER(fi_cq_attr, wait_set);
MEMBER(fi_cq_msg_entry, op_context);
MEMBER(fi_cq_msg_entry, len);
MEMBER(fi_cq_err_entry, op_context);
MEMBER(fi_ops_cq, read);
MEMBER(fi_ops_cq, readerr);
MEMBER(fid_cq, fid);
MEMBER(fid_cq, ops);
MEMBER(fi_ops_cm, getname);
MEMBER(fi_ops_cm, connect);
MEMBER(fi_ops_cm, listen);
MEMBER(fi_ops_cm, accept);
MEMBER(fi_ops_cm, reject);
MEMBER(fi_ops_msg, recv);
MEMBER(fi_ops_msg, send);
MEMBER(fid_ep, fid);
MEMBER(fid_ep, cm);
MEMBER(fid_ep, msg);
MEMBER(fid_pep, fid);
MEMBER(fid_pep, cm);
MEMBER(fi_ops_domain, cq_open);
MEMBER(fi_ops_domain, endpoint);
MEMBER(fid_domain, fid);
MEMBER(fid_domain, ops);
MEMBER(fi_ops_fabric, domain);
MEMBER(fi_ops_fabric, passive_ep);
MEMBER(fi_ops_fabric, eq_open);
MEMBER(fi_ops_fabric, wait_open);
MEMBER(fi_ops_fabric, trywait);
MEMBER(fid_fabric, fid);
MEMBER(fid_fabric, ops);
static_assert(offsetof(ours::fi_eq_cm_entry, data) == offsetof(fi_eq_cm_entry, data));

// The structs that we allocate.
static_assert(sizeof(ours::fi_wait_attr) == sizeof(fi_wait_attr));
static_assert(sizeof(ours::fi_eq_attr) == sizeof(fi_eq_attr));
static_assert(sizeof(ours::fi_cq_attr) == sizeof(fi_cq_attr));
static_assert(sizeof(ours::fi_cq_msg_entry) == sizeof(fi_cq_msg_entry));
static_assert(sizeof(ours::fi_eq_err_entry) >= sizeof(fi_eq_err_entry));
static_assert(sizeof(ours::fi_cq_err_entry) >= sizeof(fi_cq_err_entry));

#define FUNCTION(name) \
  static_assert(Fits<decltype(ours::Functions::name), decltype(&(name))>::value)
FUNCTION(fi_version);
FUNCTION(fi_strerror);
FUNCTION(fi_getinfo);
FUNCTION(fi_dupinfo);
FUNCTION(fi_freeinfo);
FUNCTION(fi_fabric);

static_assert(ours::kVersion == FI_VERSION(1, 11));
static_assert(ours::kMsg == FI_MSG && ours::kRecv == FI_RECV && ours::kTransmit == FI_TRANSMIT);
static_assert(ours::kSource == FI_SOURCE && ours::kEpMsg == FI_EP_MSG);
static_assert(ours::kWaitFd == FI_WAIT_FD && ours::kCqFormatMsg == FI_CQ_FORMAT_MSG);
static_assert(ours::kWaitSet == FI_WAIT_SET && ours::kTimedOut == FI_ETIMEDOUT);
static_assert(ours::kGetWait == FI_GETWAIT && ours::kEnable == FI_ENABLE);
static_assert(ours::kErrorAvailable == FI_EAVAIL && ours::kConnReq == FI_CONNREQ);
static_assert(ours::kConnected == FI_CONNECTED && ours::kShutdown == FI_SHUTDOWN);

}  // namespace
