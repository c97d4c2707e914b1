// `baton run --inputs`: each rank takes the next item when it starts on its last, and reads and writes beside its work.
#include <future>
#include <ranges>

#include "collection.hpp"
#include "core/clock.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "onnx/load.hpp"
#include "routing/router.hpp"
#include "seating.hpp"

namespace baton::cli {
namespace {

/// A digest of all that decides the results.
std::string identity_of(const std::filesystem::path& path, const onnx::Loaded& model) {
  constexpr int64_t piece = 1 << 20;
  std::string identity{to_string(model.graph.options().precision)};
  const auto add = [&](const InputFile& file) {
    for (int64_t at = 0; at < file.size(); at += piece) identity = digest(file.read(at, piece).append(identity));
  };
  add(InputFile{path});
  for (const std::string& name : model.weight_files) add(InputFile{path.parent_path() / name});
  return identity + '\n';
}

/// No file's name holds a slash.
std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names;
  for (const auto name : std::views::split(list, '/')) names.emplace_back(name.begin(), name.end());
  return names;
}

/// Runs `action`, and gives the message of an error that is one item's alone.
std::optional<std::string> fault_of_item(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

class Scorer {
 public:
  Scorer(const Request& request, Ranks& ranks)
      : request_(request), ranks_(ranks), device_(take_seat(ranks, request)), options_(graph_options_of(request)) {}

  int run() {
    const double start = now_seconds();
    const bool shares_tuning = ranks_.size() > 1 && options_.tuning.value_or(default_tuning()) != Tuning::off;
    onnx::Loaded model = load_with(shares_tuning ? std::optional{Tuning::off} : options_.tuning);
    const Collection collection{model.graph, request_.input_folder, request_.output_dir};
    list_missing(collection, model);
    bool has_tuned = false;
    if (shares_tuning && !items_.empty()) {
      model.graph.clear();
      has_tuned = tune_once_for_each_kind(ranks_, device_, [&] { tune_on_first_good_item(collection); });
      model = load_with(options_.tuning);
    }
    score(collection, model.graph);
    const Json own{{"device", device_.id()}, {"tuned", has_tuned}, {"scored", scored_}, {"failures", failures_}};
    return report(ranks_.exchange(json_text(own)), now_seconds() - start);
  }

 private:
  struct Taken {
    int64_t number;
    Tensors inputs;
    std::optional<std::string> fault;
  };

  onnx::Loaded load_with(std::optional<Tuning> tuning) const {
    GraphOptions options = options_;
    options.tuning = tuning;
    return onnx::load(request_.subject.front(), device_, options);
  }

  void list_missing(const Collection& collection, const onnx::Loaded& model) {
    if (ranks_.rank() == 0) {
      auto [items, others] = collection.list();
      collection.claim(identity_of(request_.subject.front(), model), items);
      if (!others.empty()) {
        print_aside("baton: passing over what is no input: {}{}\n", in_quotes(others.front()),
                    others.size() > 1 ? formatted(" and {} more", others.size() - 1) : "");
      }
      items_ = collection.missing(items);
      done_before_ = items.size() - items_.size();
      passed_over_ = std::move(others);
    }
    items_ = names_in(ranks_.exchange(joined(items_, "/")).front());
    is_fresh_ = ranks_.exchange(std::to_string(done_before_)).front() == "0";
  }

  void tune_on_first_good_item(const Collection& collection) const {
    const Graph model = load_with(Tuning::measure).graph;
    for (const std::string& item : items_) {
      if (!fault_of_item([&] { model.run(collection.read(item)); })) return;
    }
  }

  void score(const Collection& collection, const Graph& model) {
    const auto count = std::ssize(items_);
    const auto take = [&] {
      Taken taken{ranks_.take()};
      if (taken.number < count)
        taken.fault = fault_of_item([&] { taken.inputs = collection.read(items_[taken.number]); });
      return taken;
    };
    ranks_.deal(count);
    std::future<void> writing;
    for (Taken taken = take(); taken.number < count;) {
      show_progress(taken.number);
      std::future<Taken> next = std::async(std::launch::async, take);
      const std::string& item = items_[taken.number];
      Tensors outputs;
      if (!taken.fault) taken.fault = fault_of_item([&] { outputs = run_counting_refusals(model, taken.inputs); });
      if (writing.valid()) writing.get();
      if (taken.fault) {
        note_failure(item, *taken.fault);
      } else {
        writing = std::async(std::launch::async, &Collection::write, &collection, item, std::move(outputs));
        ++scored_;
      }
      taken = next.get();
    }
    if (writing.valid()) writing.get();
    if (count > 0) show_progress(count);
  }

  Tensors run_counting_refusals(const Graph& model, const Tensors& inputs) {
    try {
      return model.run(inputs);
    } catch (const Unsupported&) {
      ++refusals_;
      throw;
    }
  }

  /// Items are dealt in order, so the number of one says how far all ranks are.
  void show_progress(int64_t done) {
    constexpr double interval = 0.1;
    if (ranks_.rank() != 0 || (done < std::ssize(items_) && now_seconds() < last_shown_ + interval)) return;
    last_shown_ = now_seconds();
    draw_bar(done, std::ssize(items_), "inputs");
  }

  void note_failure(const std::string& item, const std::string& reason) {
    print_aside("\rbaton: input {} failed: {}\n", in_quotes(item), reason);
    failures_.push_back({{"input", item}, {"reason", reason}});
    // One refusal may be of an input that is past a limit. So many are of the model, or of a flag.
    constexpr int enough = 20;
    if (is_fresh_ && scored_ == 0 && refusals_ == enough)
      fail<Unsupported>("the model ran on none of the first {} inputs, so the rest are not tried", enough);
  }

  int report(const std::vector<std::string>& accounts, double seconds) const {
    Json all{{"scored", 0},
             {"done_before", done_before_},
             {"failures", Json::array()},
             {"passed_over", passed_over_},
             {"microseconds", seconds * 1e6}};
    for (const std::string& text : accounts) {
      Json account = Json::parse(text);
      all["scored"] = all["scored"].get<int64_t>() + account["scored"].get<int64_t>();
      for (const Json& failure : account["failures"]) all["failures"].push_back(failure);
      account.erase("failures");
      all["ranks"].push_back(account);
    }
    if (ranks_.rank() == 0 && request_.json) {
      print_json(all);
    } else if (ranks_.rank() == 0) {
      print("Scored {} in {}{}. {} {} done before, and {} failed.\n", counted(all["scored"], "input", "inputs"),
            format_seconds(seconds), ranks_.size() > 1 ? formatted(", on {} ranks", ranks_.size()) : "", done_before_,
            done_before_ == 1 ? "was" : "were", all["failures"].size());
    }
    return all["failures"].empty() ? 0 : bad_usage;
  }

  const Request& request_;
  Ranks& ranks_;
  Device device_;
  GraphOptions options_;
  std::vector<std::string> items_;        ///< Those that are not done.
  std::size_t done_before_ = 0;           ///< On rank 0.
  std::vector<std::string> passed_over_;  ///< On rank 0.
  bool is_fresh_ = true;                  ///< None was done before.
  int64_t scored_ = 0;
  int64_t refusals_ = 0;
  Json failures_ = Json::array();
  double last_shown_ = 0;
};

}  // namespace

int score_folder(const Request& request) {
  const std::unique_ptr<Ranks> ranks = join_ranks();
  try {
    return Scorer{request, *ranks}.run();
  } catch (const std::exception& error) {
    const int status = report_failure(error, ranks->size() > 1 ? formatted("baton, rank {}", ranks->rank()) : "baton");
    ranks->abort(status);
    return status;
  }
}

}  // namespace baton::cli
